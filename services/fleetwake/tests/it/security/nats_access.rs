//! NATS servers that demand TLS and credentials.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Authority, Nats};
use nkeys::KeyPair;

use crate::rig::*;

#[tokio::test]
async fn nats_is_used_over_tls_with_each_kind_of_credential() {
    let rig = Rig::start().await;
    let (workdir, user, stranger) = (&rig.nats.workdir, KeyPair::new_user(), KeyPair::new_user());
    let file = |name: &str, text: String| workdir.write(name, text).unwrap().display().to_string();
    let authority = Authority::new(workdir).unwrap();
    let (server, client) = (authority.issue("nats", &[]).unwrap(), authority.issue("client", &[]).unwrap());
    let [ca, cert, key] = [&authority.path, &client.cert, &client.key].map(|path| path.to_str().unwrap());
    let tls =
        format!("tls {{ cert_file: {:?}, key_file: {:?}, ca_file: {ca:?}, verify: true }}", server.cert, server.key);
    let (operator, account) = operator_with_account();
    let seeds = [&user, &stranger].map(|pair| pair.seed().unwrap());

    // The server's demand, the variable that meets it, and a right and a wrong value.
    let cases = [
        (
            "authorization { token: right-word }".to_owned(),
            "NATS_TOKEN",
            ["right-word", "wrong-word"].map(String::from),
        ),
        (
            "authorization { user: fleetwake, password: right-word }".to_owned(),
            "NATS_PASSWORD",
            ["right-word", "wrong-word"].map(String::from),
        ),
        (
            format!("authorization {{ users: [{{nkey: {}}}] }}", user.public_key()),
            "NATS_NKEY",
            [file("right.nk", format!("{}\r\n", seeds[0])), file("wrong.nk", seeds[1].clone())],
        ),
        (
            operator,
            "NATS_CREDS",
            [
                file("right.creds", creds(&user, &account)),
                file("wrong.creds", creds(&stranger, &KeyPair::new_account())),
            ],
        ),
    ];
    for (demand, variable, values) in cases {
        let nats = Nats::builder().config(&tls).config(demand).start().await.unwrap();
        let url = format!("tls://{}", nats.nodes[0].address());
        let run = |value: &str, trusts_server: bool| {
            let mut variables = vec![("NATS_URL", &*url), ("NATS_CERT", cert), ("NATS_KEY", key), (variable, value)];
            variables.extend((variable == "NATS_PASSWORD").then_some(("NATS_USER", "fleetwake")));
            variables.extend(trusts_server.then_some(("NATS_CA", ca)));
            rig.spawn_with(&["watcher", "--log=debug"], &variables)
        };
        let engines = [run(&values[0], true), run(&values[1], true), run(&values[0], false)];
        engines[0].ready().await;
        engines[1].complains("authorization violation").await;
        engines[2].complains("certificate").await;
        for log in engines.iter().map(|engine| engine.process.log()) {
            assert!(!["-word", &seeds[0], &seeds[1]].iter().any(|secret| log.contains(secret)), "{variable}");
        }
    }
}

/// The configuration of a server that trusts one operator, and that operator's account with JetStream.
fn operator_with_account() -> (String, KeyPair) {
    let (operator, system, account) = (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({
        "subs": -1, "data": -1, "payload": -1, "conn": -1, "wildcards": true,
        "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1,
    });
    let preloaded = [(&system, json!({})), (&account, limits)].map(|(pair, limits)| {
        format!("{}: {:?}", pair.public_key(), jwt(pair, &operator, json!({"type": "account", "limits": limits})))
    });
    let config = format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {{ {} }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
        preloaded.join(", "),
    );
    (config, account)
}

/// A credentials file as `nsc` writes it.
fn creds(user: &KeyPair, account: &KeyPair) -> String {
    let token = jwt(user, account, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
    [("NATS USER JWT", token), ("USER NKEY SEED", user.seed().unwrap())]
        .map(|(title, text)| format!("-----BEGIN {title}-----\n{text}\n------END {title}------\n"))
        .join("\n")
}

fn jwt(subject: &KeyPair, issuer: &KeyPair, mut claims: Value) -> String {
    claims["version"] = json!(2);
    let claims =
        json!({"jti": "test", "iat": 1, "sub": subject.public_key(), "iss": issuer.public_key(), "nats": claims});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}
