//! Pins the log format. Streams written by a release must open in every later one, so these bytes never change.

use fleetwake_events::{
    Address, Event, Reason, Subject, Target,
    binding_summary::BindingSummary,
    envelope::{Body, Undecodable},
    history::{Record, Sent},
    reservation::Reservation,
    semantic,
    sync_status::{Progress, SyncStatus},
};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Kind, Reference};
use jiff::Timestamp;

fn object() -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "data": {"n": 1, "x": [true, null, 1.5]},
        "metadata": {"namespace": "shop", "name": "web", "uid": "u-1", "resourceVersion": "42"},
    })
}

fn moment() -> Timestamp {
    Timestamp::from_second(1_700_000_000).unwrap()
}

/// Checks that `payload` is what the file holds.
fn assert_golden(name: &str, payload: &[u8]) {
    let path = format!("{}/tests/golden/{name}.hex", env!("CARGO_MANIFEST_DIR"));
    let hex: String = payload.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, std::fs::read_to_string(path).unwrap().trim(), "{name}");
}

#[test]
fn events_keep_their_bytes_and_read_back_whole() {
    let event = Event::published(&object(), Some(&Reference::of(&object())), moment(), usize::MAX);
    assert_golden("v1-event", &event.payload());
    let read = Event::decode(&event.payload()).unwrap();
    assert_eq!((read.object::<Value>().unwrap(), &read.header), (object(), &event.header));

    let tombstone = Event::tombstone(&event.header, moment());
    assert_golden("v1-tombstone", &tombstone.payload());
    assert!(Event::decode(&tombstone.payload()).unwrap().is_tombstone());

    let sync_status = SyncStatus {
        needs: Vec::new(),
        source: "one".into(),
        of: Kind::of(&object()),
        progress: Progress::Failed("down".into()),
        propagated: true,
        served: Default::default(),
    };
    let status = Event::record(&sync_status, moment());
    assert_golden("v1-marker", &status.payload());
    assert_eq!(Event::decode(&status.payload()).unwrap().object::<SyncStatus>().unwrap(), sync_status);
}

/// The compressor may improve, so only reading is pinned.
#[test]
fn packed_event_reads_back_whole() {
    let mut large = object();
    large["data"]["text"] = "work.karmada.io/conflict-resolution, terminationGracePeriodSeconds; ".repeat(10).into();
    let fresh = Event::published(&large, None, moment(), usize::MAX);
    assert!(fresh.payload().len() < 400, "{} bytes", fresh.payload().len());
    let hex = include_str!("golden/v1-packed.hex").trim();
    let stored: Vec<_> =
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    for payload in [&stored[..], &fresh.payload()] {
        let read = Event::decode(payload).unwrap();
        assert_eq!((read.object::<Value>().unwrap(), &read.header), (large.clone(), &fresh.header));
    }
    let mut random = fastrand::Rng::with_seed(1);
    for at in 0..stored.len() {
        let mut damaged = stored.clone();
        damaged[at] = random.u8(..);
        let _ = Event::decode(&damaged).map(|event| event.object::<Value>());
    }
}

#[test]
fn binding_summaries_and_reservations_keep_their_bytes_and_read_back_whole() {
    let key = json!({"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web"});
    let summary: BindingSummary = fleetwake_json::from_value(json!({
        "key": key, "bindingName": "web-deployment", "bindingId": "id", "clusters": [{"name": "one", "replicas": 2}],
        "draining": ["two"], "dependencies": [{"apiVersion": "v1", "kind": "Secret", "name": "s"}],
        "conflictResolution": "Abort", "preserveResourcesOnDeletion": false, "groups": {"affinityGroup": "g"},
    }))
    .unwrap();
    let reservation: Reservation = fleetwake_json::from_value(json!({
        "key": key, "taken": {"one": {"cpu": "500m"}}, "shares": {"one": 2}, "room": {"one": {"cpu": "4"}},
        "groups": {}, "expires": "2023-11-14T22:18:20Z",
    }))
    .unwrap();
    let events = [Event::record(&summary, moment()), Event::record(&reservation, moment())];
    assert_golden("v1-link", &events[0].payload());
    assert_golden("v1-promise", &events[1].payload());
    assert_eq!(
        (events[0].object::<BindingSummary>().unwrap(), events[1].object::<Reservation>().unwrap()),
        (summary, reservation)
    );
}

#[test]
fn decision_records_keep_their_bytes_and_read_back_whole() {
    let record = Record {
        v: 1,
        at: moment().as_millisecond(),
        service: "executor".into(),
        key: Reference::of(&object()),
        cause: "the template".into(),
        reasons: vec![Reason { code: "Drifted".into(), cluster: Some("one".into()), message: "data.n".into() }],
        writes: vec![Sent {
            verb: "apply".into(),
            target: Target::of(&object()).on("one"),
            why: "repair".into(),
            error: None,
        }],
        inputs: None,
    };
    assert_golden("v1-decision", &record.encode());
    assert_eq!(Record::decode(&record.encode()).unwrap(), record);
}

#[test]
fn subjects_and_stored_digests_keep_their_text() {
    let subject = Subject::keyed(&Address::of(Some("one"), &object()).unwrap(), &Reference::of(&object()), 16);
    assert_eq!(subject.to_string().parse::<Subject>().unwrap(), subject);
    assert_eq!(
        [
            subject.to_string(),
            semantic::digest(&object()).to_string(),
            semantic::template_digest(&object()).to_string()
        ],
        [
            "fw.15.member.one.5bb9f2b3a0f4d51058b2cf90e76ec0cf.5bb9f2b3a0f4d51058b2cf90e76ec0cf",
            "0c346daeb3cd31655953d672e41657e1",
            "793c69de57ab1831a144fc3d006cc2ae"
        ]
    );
}

#[test]
fn object_over_the_limit_keeps_only_its_metadata() {
    let mut large = object();
    large["data"]["x"] = "x".repeat(2000).into();
    let event = Event::published(&large, None, moment(), 1000);
    assert_eq!((event.header.body, event.object::<Value>().unwrap().get("data")), (Body::Oversize, None));
}

#[test]
fn newer_and_damaged_payloads_are_errors_and_never_panics() {
    let newer = rmp_serde::to_vec_named(&json!({"v": 2, "shape": "unknown"})).unwrap();
    assert!(matches!(Event::decode(&newer), Err(Undecodable::TooNew(2))));
    assert!(Event::decode(&[b"\x81\xa1x".as_slice(), &[0x91; 100_000]].concat()).is_err());

    let sound = Event::published(&object(), None, moment(), usize::MAX).payload().to_vec();
    let mut random = fastrand::Rng::with_seed(1);
    for length in 0..sound.len() {
        assert!(Event::decode(&sound[..length]).is_err());
        let mut damaged = sound.clone();
        damaged[length] = random.u8(..);
        let _ = Event::decode(&damaged).map(|event| event.object::<Value>());
    }
}
