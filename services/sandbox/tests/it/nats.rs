use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Authority, Nats, NatsNode, Workdir, eventually};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use crate::PATIENCE;

async fn create_stream(node: &NatsNode, replicas: usize) {
    let config = json!({"name": "kept", "num_replicas": replicas}).to_string();
    let publish = format!("PUB $JS.API.STREAM.CREATE.kept reply {}\r\n{config}\r\n", config.len());
    let mut connection = TcpStream::connect(node.address()).await.unwrap();
    connection.write_all(format!("CONNECT {{}}\r\nSUB reply 1\r\n{publish}").as_bytes()).await.unwrap();
    let mut lines = BufReader::new(connection).lines();
    loop {
        let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
        if let Ok(answer) = serde_json::from_str::<Value>(&line) {
            return assert_eq!(answer["error"], Value::Null);
        }
    }
}

async fn streams(node: &NatsNode) -> Value {
    node.monitor("/jsz").await.unwrap()["streams"].take()
}

#[tokio::test]
async fn streams_survive_a_restart_but_not_a_wipe() {
    let nats = Nats::builder().start().await.unwrap();
    let node = &nats.nodes[0];
    create_stream(node, 1).await;
    assert!(node.store.join("jetstream/$G/streams/kept").exists());
    nats.restart().await.unwrap();
    assert_eq!(streams(node).await, 1);
    nats.wipe().await.unwrap();
    assert_eq!(streams(node).await, 0);
}

#[tokio::test]
async fn three_nodes_replicate_at_once_and_take_back_a_killed_one() {
    let nats = Nats::builder().clustered().start().await.unwrap();
    create_stream(&nats.nodes[0], 3).await;
    let victim = &nats.nodes[1];
    victim.server.kill();
    assert!(TcpStream::connect(victim.address()).await.is_err());
    nats.start().await.unwrap();
    eventually("the stream is back", PATIENCE, || async { streams(victim).await == 1 }).await.unwrap();
}

#[tokio::test]
async fn extra_configuration_sets_tls_credentials_and_limits() {
    let authority = Authority::new(&Workdir::new().unwrap()).unwrap();
    let identity = authority.issue("nats", &[]).unwrap();
    let nats = Nats::builder()
        .config(format!("tls {{ cert_file: {:?}, key_file: {:?} }}", identity.cert, identity.key))
        .config("authorization { token: secret }\nmax_payload: 4096\njetstream { max_file_store: 1048576 }");
    let nats = nats.start().await.unwrap();
    let state = nats.nodes[0].monitor("/varz").await.unwrap();
    let jetstream = &state["jetstream"]["config"];
    assert_eq!(
        json!([state["tls_required"], state["auth_required"], state["max_payload"], jetstream["max_storage"]]),
        json!([true, true, 4096, 1048576])
    );
    assert_eq!([&state["host"], &state["http_host"]], ["127.0.0.1"; 2]);
    assert!(jetstream["store_dir"].as_str().unwrap().starts_with(nats.nodes[0].store.to_str().unwrap()));
}

#[tokio::test]
async fn bad_configuration_is_reported_in_the_servers_words() {
    let error = Nats::builder().config("no_such_setting: 1").start().await.err().unwrap().to_string();
    assert!(error.contains("no_such_setting"), "{error}");
}
