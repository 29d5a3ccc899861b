//! The engine as its callers see it, with a toy service and a clock that the tests move.

mod rig;

use std::time::Duration;

use fleetwake_engine::{Answer, Config, Effect, Engine, Feed, Found, Interruption, Load, Message, Trace};
use fleetwake_events::{
    Event, Interest, Refusal, Role, Service, Subject, Target,
    sync_status::{HUB, HubShard, SyncStatus, SyncStatuses, core_kinds},
};
use fleetwake_json::json;
use fleetwake_schemas::Kind;

use self::rig::*;

#[test]
fn interest_says_which_changes_enqueue_a_key() {
    let binding = |version: u64, replicas: u64, truth: &str| {
        json!({
            "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding",
            "metadata": {"name": "b", "uid": "b", "resourceVersion": version.to_string()},
            "spec": {"replicas": replicas, "resource": {"apiVersion": "toys.test/v1", "kind": "Toy", "name": "top"}},
            "status": {"conditions": [{"type": "Scheduled", "status": truth}]},
        })
    };
    // Of the spec, of the status, to a false condition, of a waiting key's status, and a repeated event.
    let changes = [
        (binding(2, 2, "True"), false),
        (binding(2, 1, "Unknown"), false),
        (binding(2, 1, "False"), false),
        (binding(2, 1, "Unknown"), true),
        (binding(1, 1, "True"), true),
    ];
    for (interest, expected) in [
        (Some(Interest::Everything), [1, 1, 1, 1, 0]),
        (Some(Interest::LowPriority), [1, 1, 1, 1, 0]),
        (Some(Interest::Content), [1, 0, 0, 0, 0]),
        (Some(Interest::ContentOrTrouble), [1, 0, 1, 1, 0]),
        (Some(Interest::WhileUnbound), [0; 5]),
        (None, [0; 5]),
    ] {
        let reads: &[_] =
            TOY.reads.iter().copied().chain(interest.map(|it| (Role::Binding, it))).collect::<Vec<_>>().leak();
        let enqueued = changes.each_ref().map(|(changed, is_waiting)| {
            let mut rig = Rig::of(Service { reads, ..TOY }, toy(1, json!({"waiting": is_waiting}), None));
            rig.log(&binding(1, 1, "True"));
            assert_eq!(rig.wanted(), [0; 0]);
            rig.log(changed);
            rig.poll().len()
        });
        assert_eq!(enqueued, expected, "{interest:?}");
    }
}

#[test]
fn nothing_is_decided_before_both_feeds_are_replayed_vouched_for_and_listed() {
    let listed = |of: Kind| {
        let subject = Subject::sync_status(HUB, &of);
        let sync_status = SyncStatus::listed(HUB, of);
        Message { sequence: 1, subject, event: Event::record(&sync_status, Default::default()), trace: None }
    };
    let kinds: Vec<_> = core_kinds().chain([Kind::of(&wanting(1))]).collect();
    let feeds = [Feed::Fleet, Feed::Partition(0)];
    for late_feed in feeds {
        // No watcher is asked before the replay has ended, so a late replay means a late voucher too.
        for late in [&["replay", "voucher"][..], &["voucher"], &["core kind"], &["own kind"]] {
            let mut rig =
                Rig { engine: Engine::new(Config::unpaced(&[TOY], Default::default()), 1), ..Rig::new(wanting(1)) };
            let now = rig.now;
            assert!(rig.engine.assign(0, 0, now));
            rig.log(&wanting(1));
            let supply = |engine: &mut Engine, feed, what: &str| match what {
                "replay" => engine.caught_up(feed, now),
                "voucher" => engine.vouch(
                    feed,
                    engine.unvouched(feed).unwrap(),
                    HubShard::ALL.map(|it| (it.name().into(), 1)).into(),
                    now,
                ),
                "core kind" => engine.observe(feed, listed(kinds[0].clone()), now).unwrap(),
                "own kind" => engine.observe(feed, listed(kinds[kinds.len() - 1].clone()), now).unwrap(),
                _ => kinds[1..kinds.len() - 1]
                    .iter()
                    .for_each(|it| engine.observe(feed, listed(it.clone()), now).unwrap()),
            };
            for what in ["core kind", "own kind", "other kinds", "replay", "voucher"] {
                let on_time = feeds.into_iter().filter(|feed| *feed != late_feed || !late.contains(&what));
                on_time.for_each(|feed| supply(&mut rig.engine, feed, what));
            }
            // A key's own kind counts where its events come from.
            let must_wait = late_feed != Feed::Fleet || late != ["own kind"];
            for what in late.iter().filter(|_| must_wait) {
                assert_eq!(rig.wanted(), [0; 0], "before the {what} of {late_feed:?}");
                supply(&mut rig.engine, late_feed, what);
            }
            assert_eq!(rig.wanted(), [1], "after {late:?} of {late_feed:?}");
        }
    }
}

#[test]
fn key_of_a_kind_that_the_hub_is_listing_is_not_woken_by_the_lists_of_members() {
    let engine = Engine::offline(Config::unpaced(&[TOY], Default::default()), SyncStatuses::default());
    let (mut rig, own) = (Rig { engine, ..Rig::new(wanting(1)) }, Kind::of(&wanting(1)));
    core_kinds().for_each(|kind| rig.engine.load_sync_status(&SyncStatus::listed(HUB, kind), rig.now));
    rig.log(&wanting(1));
    assert_eq!(rig.wanted(), [0; 0]);
    rig.engine.load_sync_status(&SyncStatus::listed("member", own.clone()), rig.now);
    assert!(rig.poll().is_empty());
    rig.engine.load_sync_status(&SyncStatus::listed(HUB, own), rig.now);
    assert_eq!(rig.wanted(), [1]);
}

#[test]
fn resync_after_a_take_over_waits_a_moment_and_a_recent_change_does_not() {
    for (age, at_once) in [(59_000, vec![1]), (61_000, vec![])] {
        let mut rig = Rig::new(wanting(1));
        let mut interrupted = rig.poll().remove(0);
        interrupted.interrupt(Interruption::MemberDown);
        rig.next(&mut interrupted);
        rig.after(age);
        rig.engine.assign(0, 0, rig.now);
        assert_eq!(rig.wanted(), at_once, "after {age} ms");
        assert_eq!(rig.engine.next_timer(), Some(rig.now.monotonic + 250 * MS));
        assert_eq!(rig.after(250).wanted().len(), 1 - at_once.len(), "after {age} ms");
    }
}

#[test]
fn change_that_has_waited_for_its_kinds_list_does_not_wait_for_the_resync() {
    let engine = Engine::offline(Config::unpaced(&[TOY], Default::default()), SyncStatuses::default());
    let mut rig = Rig { engine, load: Load { is_replaying: true, ..Load::default() }, ..Rig::new(wanting(1)) };
    core_kinds().for_each(|kind| rig.engine.load_sync_status(&SyncStatus::listed(HUB, kind), rig.now));
    rig.log(&wanting(1));
    assert_eq!(rig.wanted(), [0; 0]);
    rig.engine.load_sync_status(&SyncStatus::listed(HUB, Kind::of(&wanting(1))), rig.now);
    assert_eq!(rig.wanted(), [1]);
}

#[test]
fn revoked_partition_ends_its_reconcile_and_leaves_nothing_behind() {
    let mut rig = Rig::new(wanting(1));
    let (mut reconcile, step) = rig.sending();
    assert!(rig.engine.revoke(0, 0) && rig.engine.is_running_in(0, 0));
    let changed = Found::new(&step.writes[0].target, Some(wanting(2)), rig.now.wall);
    rig.answer(&mut reconcile, &step, Answer::Conflict(changed, String::new()));
    assert_eq!(rig.end(&mut reconcile), None);
    assert!(!rig.engine.is_running_in(0, 0) && rig.poll().is_empty() && rig.engine.next_timer().is_none());
    assert_eq!(rig.engine.objects(&reconcile.view().key).count(), 0);
}

#[test]
fn busy_server_gets_its_pause_and_is_no_failure() {
    let mut rig = Rig::new(wanting(1));
    let (mut reconcile, step) = rig.sending();
    rig.answer(&mut reconcile, &step, Answer::Interrupted(Interruption::Busy(MS * 3000)));
    assert_eq!(rig.end(&mut reconcile), None);
    assert_eq!(rig.after(2999).wanted(), [0; 0]);
    assert_eq!(rig.after(3001).wanted(), [1]);
}

#[test]
fn refused_write_is_sent_once_in_each_reconcile_and_ever_later() {
    let mut rig = Rig::new(wanting(1));
    for backoff in [100, 200, 400] {
        let (mut reconcile, step) = rig.sending();
        rig.answer(&mut reconcile, &step, Answer::Refused(Refusal::new(403, "no")));
        assert_eq!(rig.end(&mut reconcile).as_deref(), Some("Toy top: no"));
        assert!(rig.after(backoff * 3 / 4 - 1).poll().is_empty());
        rig.after(backoff / 2 + 1);
    }
    assert_eq!(rig.engine.progress(0).failing.len(), 1);
    assert_eq!((rig.wanted(), rig.engine.progress(0).failing.len()), (vec![1], 0));
}

#[test]
fn status_is_held_from_its_first_change_and_one_write_carries_all() {
    for (write_latency, window) in [(0, 1000), (100, 4000)] {
        let soon = |want| toy(want, json!({"want": want, "soon": true}), None);
        let mut rig = Rig { load: Load { write_latency: MS * write_latency, ..Load::default() }, ..Rig::new(soon(1)) };
        assert_eq!(rig.wanted(), [0; 0]);
        rig.after(window - 1).log(&soon(2));
        assert_eq!((rig.wanted(), rig.engine.progress(0).holding), (vec![], 1));
        assert_eq!((rig.after(1).wanted(), rig.engine.progress(0).holding), (vec![2], 0));
    }
}

#[test]
fn late_answer_hides_no_later_edit_and_revives_no_deleted_object() {
    for (is_deleted, wanted) in [(false, vec![3]), (true, vec![])] {
        let mut rig = Rig::new(wanting(1));
        let (mut reconcile, step) = rig.sending();
        rig.log(&wanting(3));
        if is_deleted {
            rig.log_deletion(&wanting(4));
        }
        let late = toy(2, json!({"want": 1}), Some(1));
        rig.answer(&mut reconcile, &step, Answer::written(&step.writes[0], Some(late.clone()), rig.now.wall));
        assert_eq!(rig.engine.objects(&reconcile.view().key).count(), wanted.len());
        assert_eq!((rig.carry_out(reconcile), rig.wanted()), (wanted, vec![]));
    }
}

#[test]
fn lost_reservation_decides_again_and_a_won_one_writes() {
    for is_lost in [false, true] {
        let mut rig = Rig::new(toy(1, json!({"want": 1, "reserves": true}), None));
        let mut reconcile = rig.poll().remove(0);
        let Effect::Reserve(ours) = rig.next(&mut reconcile) else { panic!("it reserves nothing") };
        if is_lost {
            let mut theirs = *ours.clone();
            theirs.key.name = "other".into();
            rig.engine.observe_reservation(theirs);
        }
        rig.engine.observe_reservation(*ours);
        assert_eq!(rig.carry_out(reconcile), [if is_lost { NO_CAPACITY } else { 1 }]);
    }
}

#[test]
fn trace_of_the_edit_is_known_from_the_first_effect_on() {
    for reserves in [false, true] {
        let mut rig = Rig::new(wanting(1));
        let trace = Trace { parent: "00-1-2-01".into(), began: 0 };
        rig.log_traced(&toy(2, json!({"want": 1, "reserves": reserves}), None), trace.clone());
        let mut reconcile = rig.poll().remove(0);
        assert_eq!(matches!(rig.next(&mut reconcile), Effect::Reserve(_)), reserves);
        assert_eq!(reconcile.trace(), Some(&trace));
    }
}

#[test]
fn events_are_raised_once_every_write_that_can_be_made_has_gone_through() {
    let answers: [(fn() -> Answer, usize); 3] = [
        (|| Answer::Written { left: Default::default(), has_intended_status: false }, 1),
        (|| Answer::Unsupported, 1),
        (|| Answer::Refused(Refusal::new(403, "no")), 0),
    ];
    for (second, raised) in answers {
        let mut rig = Rig::new(toy(1, json!({"want": 1, "alerts": true}), None));
        let (mut reconcile, step) = rig.sending();
        rig.engine.complete(&mut reconcile, &step.writes[0].target, Some(&step.writes[0]), second(), rig.now);
        assert_eq!(reconcile.kube_events(), []);
        rig.engine.complete(&mut reconcile, &step.writes[1].target, Some(&step.writes[1]), answers[0].0(), rig.now);
        assert_eq!(reconcile.kube_events().len(), raised);
    }
}

#[test]
fn lag_grows_until_the_log_shows_the_write_or_is_given_up_on() {
    for is_shown in [true, false] {
        let mut rig = Rig::new(wanting(1));
        let (mut reconcile, step) = rig.sending();
        let written = toy(5, json!({"want": 1}), Some(1));
        assert_eq!(step.writes[0].target, Target::of(&written));
        rig.answer(&mut reconcile, &step, Answer::written(&step.writes[0], Some(written.clone()), rig.now.wall));
        rig.end(&mut reconcile);
        rig.after(3000).log(&toy(4, json!({"want": 1}), None));
        assert_eq!([None, Some("member")].map(|server| rig.engine.lag(server, rig.now)), [MS * 3000, Duration::ZERO]);
        if is_shown {
            rig.log(&written);
        } else {
            rig.after(60_000);
            rig.engine.expire(Feed::Fleet, rig.now);
        }
        assert_eq!((rig.engine.lag(None, rig.now), rig.wanted()), (Duration::ZERO, vec![]));
    }
}
