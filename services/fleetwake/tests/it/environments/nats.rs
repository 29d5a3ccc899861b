//! NATS servers with other people's limits and topologies.

use fleetwake_json::{Value, json};
use fleetwake_runtime::log::{Access, Error, Layout, Log, Publication, Stream};
use fleetwake_sandbox::{Launch, Nats, Port, Tool, Workdir};

use super::{manage, refusal};
use crate::rig::*;

const STREAMS: [Stream; 3] = [Stream::State, Stream::History, Stream::Leases];

async fn connect(nats: &Nats) -> Log {
    Log::connect(&Access { url: nats.url(), ..Access::default() }).await.unwrap()
}

async fn info(log: &Log, stream: Stream) -> Value {
    manage(log, "INFO", stream, &json!({})).await
}

/// Publishes messages of 32 KiB on new subjects until one is refused, and returns how many were stored.
async fn fill(log: &Log, prefix: &str) -> usize {
    for count in 0.. {
        match log.publish(Publication::new(format!("{prefix}.{count}"), vec![0; 32 << 10])).await {
            Ok(_) => {}
            Err(Error::Refused(_)) => return count,
            Err(error) => panic!("{error}"),
        }
    }
    unreachable!()
}

#[tokio::test]
async fn streams_fit_whatever_room_the_server_or_the_account_has() {
    let _turn = turn().await;
    let account = |limits| {
        format!("no_auth_user: a\naccounts {{ A {{ users: [{{user: a, password: a}}], jetstream {{ {limits} }} }} }}")
    };
    let one = Nats::builder;
    for (case, nats, replicas) in [
        ("the official chart", one().config("jetstream { max_memory_store: 0, max_file_store: 10Gi }"), 1),
        ("a small server", one().config("jetstream { max_file_store: 4MB }"), 1),
        ("nothing left after two streams", one().config("jetstream { max_file_store: 5259264 }"), 1),
        ("a small cluster", one().clustered().config("jetstream { max_memory_store: 0, max_file_store: 1Gi }"), 3),
        ("a limit on each stream", one().config(account("max_bytes_required: true, disk_max_stream_bytes: 10MB")), 1),
        ("three copies in one account", one().clustered().config(account("max_mem: 0, max_file: 1GB")), 3),
    ] {
        let nats = nats.start().await.unwrap();
        // The chart runs this before every start of a service.
        for _ in 0..2 {
            let mut init = tokio::process::Command::new(BINARY);
            init.args(["init", "--only=streams", "--history-mib=1024", "--kubeconfig=/dev/null"]);
            let output = init.env("NATS_URL", nats.url()).output().await.unwrap();
            assert!(output.status.success(), "{case}: {}", String::from_utf8_lossy(&output.stderr));
        }
        let log = connect(&nats).await;
        for stream in STREAMS {
            let config = info(&log, stream).await["config"].take();
            assert!(config["max_bytes"].as_i64() >= Some(1 << 20) || case == "a small server", "{case}: {config}");
            assert_eq!(config["num_replicas"], replicas, "{case}");
        }
    }
}

#[tokio::test]
async fn streams_without_limits_that_have_filled_the_server_keep_their_state_and_take_tombstones_again() {
    let _turn = turn().await;
    let nats = Nats::builder().config("jetstream { max_file_store: 4MB }").start().await.unwrap();
    let log = connect(&nats).await;
    let earlier = [
        json!({
            "subjects": ["fw.>"], "max_msgs_per_subject": 1, "discard": "new", "allow_msg_ttl": true,
            "metadata": {"fleetwake.format": "1", "fleetwake.partitions": "4"},
        }),
        json!({"subjects": ["fwh.>"], "max_bytes": 1 << 20}),
        json!({"subjects": ["$KV.fleetwake-leases.>"], "storage": "memory", "max_msgs_per_subject": 1, "allow_msg_ttl": true}),
    ];
    for (stream, mut config) in STREAMS.into_iter().zip(earlier) {
        config["name"] = json!(stream.name());
        manage(&log, "CREATE", stream, &config).await;
    }
    for _ in 0..40 {
        log.publish(Publication::new("fwh.past", vec![0; 32 << 10])).await.unwrap();
    }
    let stored = fill(&log, "fw.object").await;
    while log.publish(Publication::new("fwh.past", "")).await.is_ok() {}
    assert!(matches!(log.publish(Publication::new("fw.object.0", "gone")).await, Err(Error::Refused(_))));

    assert_eq!(log.ensure_streams(Layout::default()).await.unwrap().partitions, 4);
    assert_eq!(info(&log, Stream::State).await["state"]["messages"], stored);
    fill(&log, "fw.another").await;
    log.publish(Publication::new("fw.object.0", "gone")).await.unwrap();
}

#[tokio::test]
async fn full_state_stream_grows_into_room_that_has_come_free() {
    let _turn = turn().await;
    let nats = Nats::builder().config("jetstream { max_file_store: 16MB }").start().await.unwrap();
    let log = connect(&nats).await;
    let ask = async |subject: &'static str, request: &'static str| {
        log.client().request(subject, request.into()).await.unwrap()
    };
    ask("$JS.API.STREAM.CREATE.other", r#"{"name": "other", "max_bytes": 12000000}"#).await;
    log.ensure_streams(Layout::default()).await.unwrap();
    let stored = fill(&log, "fw.object").await;
    assert!(stored < 128, "{stored}");
    log.publish(Publication::new("fw.object.0", "gone")).await.unwrap();

    ask("$JS.API.STREAM.DELETE.other", "").await;
    let large = || Publication::new("fw.large", vec![0; 900 << 10]);
    expect("room for more", true, async || log.publish(large()).await.is_ok()).await;
    assert_eq!(info(&log, Stream::State).await["state"]["messages"], stored + 1);
}

#[tokio::test]
async fn pipeline_runs_through_a_leaf_node_on_an_account_with_limits() {
    let (summary, door, workdir) = (Port::claim().unwrap(), Port::claim().unwrap(), Workdir::new().unwrap());
    let core = format!(
        "jetstream {{ domain: core, max_memory_store: 0, limits {{ max_request_batch: 5 }} }}
         leafnodes {{ listen: \"{}\" }}
         no_auth_user: leaf
         accounts {{ A {{
           users: [{{user: leaf, password: leaf}}]
           jetstream {{ max_mem: 0, max_file: 100MB, max_streams: 3, max_bytes_required: true }}
         }} }}",
        summary.address
    );
    let rig = Rig::before_init(Nats::builder().config(core)).await;
    let leaf = format!(
        "listen: \"{}\"
         authorization {{ user: \"fleet wake\", password: \"p@ss/word,1\" }}
         leafnodes {{ remotes: [{{url: \"nats://leaf:leaf@{}\"}}] }}",
        door.address, summary.address
    );
    let launch = Launch::new(Tool::NatsServer.locate().await.unwrap());
    let leaf = workdir.spawn("leaf", &launch.flag("config", workdir.write("leaf.conf", leaf).unwrap())).unwrap();
    expect("the link", true, async || leaf.log().contains("Leafnode connection created")).await;
    let url = format!("nats://fleet%20wake:p%40ss%2Fword%2C1@{}", door.address);

    let said = refusal(rig.cli(&["init", "--only=streams", "--wait=0s", "--nats-url", &url]).await);
    assert!(said.contains("--nats-domain") && !said.contains("word"), "{said}");
    rig.init(&["--nats-url", &url, "--nats-domain=core"]).await;
    let start = || rig.spawn_with(&["all"], &[("NATS_URL", &url), ("NATS_DOMAIN", "core")]);
    let (first, second) = (start(), start());
    probes::share_evenly(&[&first, &second], "executor", 16).await;
    rig.members_ready().await;
    first.process.kill();
    let web = rig.deployment("web", 3, "app:1");
    rig.apply(&[&rig.policy("web", &[&web], weighted(&[("member1", 2), ("member2", 1)])), &web]).await;
    rig.rolled_out(&web, 3).await;
    let history = rig.stdout(&["history", "deploy/web", "-n", &rig.ns, "--nats-url", &url, "--nats-domain=core"]).await;
    assert!(history.contains("member2"), "{history}");
}

#[tokio::test]
async fn full_state_stream_takes_historys_room_and_then_tombstones_on_one_server_and_on_three() {
    let _turn = turn().await;
    for nats in [Nats::builder(), Nats::builder().clustered()] {
        let nats = nats.config("jetstream { max_file_store: 8MB }").start().await.unwrap();
        let log = connect(&nats).await;
        log.ensure_streams(Layout::default()).await.unwrap();
        let limit = async |stream| info(&log, stream).await["config"]["max_bytes"].as_i64().unwrap();
        let (state, history) = (limit(Stream::State).await, limit(Stream::History).await);
        let first = log.publish(Publication::new("fw.first", vec![0; 1000])).await.unwrap();
        let history_is_least = async || {
            fill(&log, &format!("fw.object{}", fastrand::u32(..))).await;
            limit(Stream::History).await < 128 << 10
        };
        expect("history to give way", true, history_is_least).await;
        assert!(limit(Stream::State).await > state + history / 2);

        let mut full = info(&log, Stream::State).await;
        full["config"]["max_bytes"] = json!(full["state"]["bytes"].as_i64().unwrap() + 1);
        manage(&log, "UPDATE", Stream::State, &full["config"]).await;
        let overwrite = |after, bytes| {
            log.publish(Publication {
                after: Some(after),
                may_vacate: true,
                ..Publication::new("fw.first", vec![0; bytes])
            })
        };
        assert!(overwrite(first, 2000).await.is_err() && overwrite(first + 1, 100).await.is_err());
        assert_eq!(log.last_sequence(Stream::State, "fw.first").await.unwrap(), first);
        overwrite(first, 100).await.unwrap();
    }
}
