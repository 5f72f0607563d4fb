//! Single sign-on, against a stand-in for an OpenID Connect issuer.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use axum::extract::{Form, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::api::{Api, Reply};
use crate::support::browser::Browser;
use crate::support::server::Server;
use crate::support::{assert_holds, check, eventually, job, unique, with};

type Parameters = HashMap<String, String>;

/// This stand-in for an issuer signs in everybody as one member of the group `vision`.
#[derive(Clone)]
struct Issuer {
    url: String,
    key: Arc<Mutex<SigningKey>>,
    /// These are the parameters of the latest request for authorization.
    asked: Arc<Mutex<Parameters>>,
}

struct SigningKey {
    id: String,
    pair: EcdsaKeyPair,
}

fn new_key() -> SigningKey {
    SigningKey {
        id: unique("key-"),
        pair: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap(),
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl Issuer {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let metadata = json!({
            "issuer": url,
            "jwks_uri": format!("{url}/keys"),
            "authorization_endpoint": format!("{url}/authorize"),
            "token_endpoint": format!("{url}/token"),
        });
        let issuer = Self {
            url,
            key: Arc::new(Mutex::new(new_key())),
            asked: Arc::default(),
        };
        let app = Router::new()
            .route(
                "/.well-known/openid-configuration",
                get(async move || Json(metadata)),
            )
            .route("/keys", get(Self::keys))
            .route("/authorize", get(Self::authorize))
            .route("/token", post(Self::exchange));
        tokio::spawn(axum::serve(listener, app.with_state(issuer.clone())).into_future());
        issuer
    }

    fn token(&self, changes: Value) -> String {
        let SigningKey { id, pair } = &*self.key.lock();
        let claims = json!({
            "iss": self.url,
            "aud": "regatta",
            "sub": "1",
            "exp": chrono::Utc::now().timestamp() + 600,
            "email": "user@example.com",
            "groups": ["/vision"],
        });
        let signed = format!(
            "{}.{}",
            encode(json!({"alg": "ES256", "kid": id}).to_string()),
            encode(with(claims, changes).to_string())
        );
        let random = aws_lc_rs::rand::SystemRandom::new();
        let signature = pair.sign(&random, signed.as_bytes()).unwrap();
        format!("{signed}.{}", encode(signature))
    }

    async fn keys(State(issuer): State<Self>) -> Json<Value> {
        let SigningKey { id, pair } = &*issuer.key.lock();
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        Json(json!({
            "keys": [
                {"kty": "unheard-of"},
                {"kty": "EC", "crv": "P-256", "kid": id, "x": encode(x), "y": encode(y)},
            ],
        }))
    }

    async fn authorize(State(issuer): State<Self>, Query(asked): Query<Parameters>) -> Redirect {
        issuer.asked.lock().clone_from(&asked);
        Redirect::to(&format!(
            "{}?code=c&state={}",
            asked["redirect_uri"], asked["state"]
        ))
    }

    /// Like Okta, it refuses a client that names itself in two ways.
    async fn exchange(
        State(issuer): State<Self>,
        headers: HeaderMap,
        Form(given): Form<Parameters>,
    ) -> (StatusCode, Json<Value>) {
        let basic = format!("Basic {}", BASE64_STANDARD.encode("regatta:secret"));
        let is_known = match headers.get("authorization") {
            Some(credentials) => credentials == basic.as_str() && !given.contains_key("client_id"),
            None => given.get("client_id").is_some_and(|id| id == "regatta"),
        };
        if !is_known {
            let error = json!({
                "error": "invalid_client",
                "error_description": "The credentials are wrong.",
            });
            return (StatusCode::UNAUTHORIZED, Json(error));
        }
        let asked = issuer.asked.lock().clone();
        assert_eq!(
            encode(aws_lc_rs::digest::digest(
                &aws_lc_rs::digest::SHA256,
                given["code_verifier"].as_bytes()
            )),
            asked["code_challenge"]
        );
        (
            StatusCode::OK,
            Json(json!({"id_token": issuer.token(json!({"nonce": asked["nonce"]}))})),
        )
    }

    async fn server(&self) -> Server {
        self.server_with(json!({"clientSecret": "secret"})).await
    }

    async fn server_with(&self, oidc: Value) -> Server {
        let oidc = with(
            json!({"issuer": self.url, "clientId": "regatta", "adminGroup": "platform"}),
            oidc,
        );
        let server = Server::with(json!({"cluster": {"backend": "none"}, "oidc": oidc})).await;
        server
            .post(
                "/grants",
                json!({"queue": "default", "group": "vision", "role": "submit"}),
            )
            .await
            .expect(201);
        server
    }

    /// Asks the server who holds a token with these changes to the usual claims.
    async fn identify(&self, server: &Server, changes: Value) -> Reply {
        Api::new(&server.url, &self.token(changes)).get("/me").await
    }
}

/// Follows the redirects of the code flow as a browser would, and gives the answer of the server's
/// callback.
async fn sign_on(server: &Server) -> Reply {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let http = builder
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    let begun = Reply::to(http.get(format!("{}/sso", server.url))).await;
    let cookie = begun.header("set-cookie").split(';').next().unwrap();
    let authorized = Reply::to(http.get(begun.header("location"))).await;
    Reply::to(
        http.get(authorized.header("location"))
            .header("cookie", cookie),
    )
    .await
}

#[tokio::test]
async fn a_client_names_itself_in_one_way_whether_or_not_it_has_a_secret() {
    let issuer = Issuer::start().await;
    for oidc in [json!({"clientSecret": "secret"}), json!({})] {
        let server = issuer.server_with(oidc).await;
        let reply = sign_on(&server).await;
        assert_eq!(reply.status, 303, "{}", reply.text());
    }
}

#[tokio::test]
async fn the_issuers_reason_for_a_refusal_is_logged() {
    let issuer = Issuer::start().await;
    let server = issuer
        .server_with(json!({"clientSecret": "outdated"}))
        .await;
    let reply = sign_on(&server).await;
    assert_eq!(reply.status, 403);
    assert_holds(&reply.text(), "The server's log says why.");
    eventually(async || {
        let log = server.process.stderr();
        check(
            log.contains("invalid_client") && log.contains("The credentials are wrong."),
            log,
        )
    })
    .await;
}

#[tokio::test]
async fn the_subjects_claim_leads_id_tokens_and_access_tokens_to_one_account() {
    let issuer = Issuer::start().await;
    let server = issuer.server_with(json!({"subjectClaim": "uid"})).await;
    issuer
        .identify(&server, json!({"sub": "login name", "uid": "1"}))
        .await
        .expect(200);
    // The ID token has the `sub` 1, and no `uid`.
    assert_eq!(sign_on(&server).await.status, 303);
    issuer
        .identify(&server, json!({"sub": "login name", "uid": "2"}))
        .await
        .expect(403);
}

#[tokio::test]
async fn an_account_from_before_the_subjects_claim_was_set_keeps_working() {
    let issuer = Issuer::start().await;
    let before = issuer.server().await;
    let claims = json!({"sub": "login name", "uid": "1"});
    issuer.identify(&before, claims.clone()).await.expect(200);

    let after = before
        .replica_with(json!({"oidc": {"subjectClaim": "uid"}}))
        .await;
    for server in [&after, &before] {
        issuer.identify(server, claims.clone()).await.expect(200);
        issuer
            .identify(server, json!({"sub": "another name", "uid": "2"}))
            .await
            .expect(403);
    }
}

#[tokio::test]
async fn the_issuers_tokens_are_bearer_tokens_with_the_grants_of_their_groups() {
    let issuer = Issuer::start().await;
    let server = issuer.server().await;
    server
        .post("/users", json!({"name": "bot@example.com", "kind": "bot"}))
        .await
        .expect(201);
    let api_with_claims = |changes| Api::new(&server.url, &issuer.token(changes));
    assert_eq!(
        api_with_claims(json!({}))
            .post("/jobs", job("true"))
            .await
            .expect(201)["owner"],
        "user@example.com"
    );
    api_with_claims(json!({"groups": []}))
        .post("/jobs", job("true"))
        .await
        .expect(403);
    api_with_claims(json!({"groups": ["platform"]}))
        .get("/users")
        .await
        .expect(200);
    api_with_claims(json!({})).get("/users").await.expect(403);
    for (changes, status) in [
        (json!({"aud": "other"}), 401),
        (json!({"iss": "http://127.0.0.1:1"}), 401),
        (json!({"exp": 1000}), 401),
        (json!({"email_verified": false}), 403),
        (json!({"email": "root"}), 403),
        (json!({"email": "bot@example.com", "groups": []}), 403),
        (json!({"sub": "someone else"}), 403),
    ] {
        api_with_claims(changes).get("/me").await.expect(status);
    }
    let token_parts = |changes: Value| -> Vec<String> {
        issuer
            .token(changes)
            .split('.')
            .map(str::to_owned)
            .collect()
    };
    let good = token_parts(json!({}));
    let other = token_parts(json!({"groups": ["platform"]}));
    for forged in [
        format!("{}.{}.{}", good[0], other[1], good[2]),
        format!("{}.{}.", encode(r#"{"alg":"none"}"#), good[1]),
    ] {
        Api::new(&server.url, &forged).get("/me").await.expect(401);
    }
    *issuer.key.lock() = new_key();
    eventually(async || {
        check(
            api_with_claims(json!({})).get("/me").await.status == 200,
            "the new key is not known",
        )
    })
    .await;
    server
        .patch("/users/user@example.com", json!({"disabled": true}))
        .await
        .expect(200);
    api_with_claims(json!({})).get("/me").await.expect(401);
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
    let state = issuer.asked.lock()["state"].clone();
    let reply = server
        .get_public(&format!("/sso/callback?code=c&state={state}"))
        .await;
    assert_holds(&reply.text(), "did not begin in this browser");
}
