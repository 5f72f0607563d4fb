use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use axum::extract::{Form, Query, State};
use axum::http::HeaderMap;
use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::browser::Browser;
use crate::support::server::Server;
use crate::support::{assert_holds, check, eventually, job, unique, with};

type Parameters = HashMap<String, String>;

/// Signs in everybody as one member of the group `vision`.
#[derive(Clone)]
struct Issuer {
    url: String,
    key: Arc<Mutex<(String, EcdsaKeyPair)>>,
    asked: Arc<Mutex<Parameters>>,
}

fn new_key() -> (String, EcdsaKeyPair) {
    (unique("key-"), EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap())
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl Issuer {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let metadata = json!({"issuer": url, "jwks_uri": format!("{url}/keys"), "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token")});
        let issuer = Self { url, key: Arc::new(new_key().into()), asked: Arc::default() };
        let app = Router::new()
            .route("/.well-known/openid-configuration", get(async move || Json(metadata)))
            .route("/keys", get(Self::keys))
            .route("/authorize", get(Self::authorize))
            .route("/token", post(Self::exchange));
        tokio::spawn(axum::serve(listener, app.with_state(issuer.clone())).into_future());
        issuer
    }

    fn token(&self, changes: Value) -> String {
        let (id, key) = &*self.key.lock().unwrap();
        let claims = json!({"iss": self.url, "aud": "regatta", "sub": "1", "exp": chrono::Utc::now().timestamp() + 600, "email": "user@example.com", "groups": ["/vision"]});
        let signed = format!(
            "{}.{}",
            encode(json!({"alg": "ES256", "kid": id}).to_string()),
            encode(with(claims, changes).to_string())
        );
        format!("{signed}.{}", encode(key.sign(&aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes()).unwrap()))
    }

    async fn keys(State(issuer): State<Self>) -> Json<Value> {
        let (id, key) = &*issuer.key.lock().unwrap();
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        Json(
            json!({"keys": [{"kty": "unheard-of"}, {"kty": "EC", "crv": "P-256", "kid": id, "x": encode(x), "y": encode(y)}]}),
        )
    }

    async fn authorize(State(issuer): State<Self>, Query(asked): Query<Parameters>) -> Redirect {
        issuer.asked.lock().unwrap().clone_from(&asked);
        Redirect::to(&format!("{}?code=c&state={}", asked["redirect_uri"], asked["state"]))
    }

    async fn exchange(State(issuer): State<Self>, headers: HeaderMap, Form(given): Form<Parameters>) -> Json<Value> {
        let asked = issuer.asked.lock().unwrap().clone();
        assert_eq!(headers["authorization"], format!("Basic {}", BASE64_STANDARD.encode("regatta:secret")));
        assert_eq!(
            encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, given["code_verifier"].as_bytes())),
            asked["code_challenge"]
        );
        Json(json!({"id_token": issuer.token(json!({"nonce": asked["nonce"]}))}))
    }

    async fn server(&self) -> Server {
        let oidc =
            json!({"issuer": self.url, "clientId": "regatta", "clientSecret": "secret", "adminGroup": "platform"});
        let server = Server::with(json!({"cluster": {"backend": "none"}, "oidc": oidc})).await;
        server.post("/grants", json!({"queue": "default", "group": "vision", "role": "submit"})).await.expect(201);
        server
    }
}

#[tokio::test]
async fn the_issuers_tokens_are_bearer_tokens_with_the_grants_of_their_groups() {
    let issuer = Issuer::start().await;
    let server = issuer.server().await;
    server.post("/users", json!({"name": "bot@example.com", "kind": "bot"})).await.expect(201);
    let holder = |changes| Api::new(&server.url, &issuer.token(changes));
    assert_eq!(holder(json!({})).post("/jobs", job("true")).await.expect(201)["owner"], "user@example.com");
    holder(json!({"groups": []})).post("/jobs", job("true")).await.expect(403);
    holder(json!({"groups": ["platform"]})).get("/users").await.expect(200);
    holder(json!({})).get("/users").await.expect(403);
    for (changes, status) in [
        (json!({"aud": "other"}), 401),
        (json!({"iss": "http://127.0.0.1:1"}), 401),
        (json!({"exp": 1000}), 401),
        (json!({"email_verified": false}), 403),
        (json!({"email": "root"}), 403),
        (json!({"email": "bot@example.com", "groups": []}), 403),
        (json!({"sub": "someone else"}), 403),
    ] {
        holder(changes).get("/me").await.expect(status);
    }
    let [good, other] = [json!({}), json!({"groups": ["platform"]})]
        .map(|changes| Vec::from_iter(issuer.token(changes).split('.').map(str::to_owned)));
    for forged in
        [format!("{}.{}.{}", good[0], other[1], good[2]), format!("{}.{}.", encode(r#"{"alg":"none"}"#), good[1])]
    {
        Api::new(&server.url, &forged).get("/me").await.expect(401);
    }
    *issuer.key.lock().unwrap() = new_key();
    eventually(async || check(holder(json!({})).get("/me").await.status == 200, "the new key is not known")).await;
    server.patch("/users/user@example.com", json!({"disabled": true})).await.expect(200);
    holder(json!({})).get("/me").await.expect(401);
}

#[tokio::test]
async fn a_browser_signs_on_and_comes_back_to_the_page_that_it_wanted() {
    let issuer = Issuer::start().await;
    let server = issuer.server().await;
    let browser = Browser::open(&server.url).await;
    browser.visit("/queues").await;
    browser.screenshot("login").await;
    browser.click("#sso").await;
    browser.sees("#queues", "default").await;
    browser.sees(".tools", "user@example.com").await;
    assert_eq!(browser.evaluate("document.cookie").await, "");
    let state = issuer.asked.lock().unwrap()["state"].clone();
    assert_holds(
        &server.get_public(&format!("/sso/callback?code=c&state={state}")).await.text(),
        "did not begin in this browser",
    );
}
