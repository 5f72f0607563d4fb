//! Makes sqlx check queries against the committed `.sqlx/` cache unless told otherwise.

fn main() {
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-env-changed=SQLX_OFFLINE");
    // A DATABASE_URL in the builder's shell would otherwise win over the cache and break an install.
    if std::env::var_os("SQLX_OFFLINE").is_none() {
        println!("cargo::rustc-env=SQLX_OFFLINE=true");
    }
}
