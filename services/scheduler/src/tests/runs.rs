use fleetwake_schemas::{
    keys::annotation,
    run::{Ending, Finished, RunId},
};

use super::*;

fn job(parallelism: i64, placement: Value) -> Hub {
    let mut hub = Hub::new(&[20, 20, 20], parallelism, placement);
    hub.edit(json!({"spec": {"resource": {"apiVersion": "batch/v1", "kind": "Job", "uid": "first"}}}));
    hub.settle();
    hub
}

fn halves() -> Hub {
    job(2, weighted(&[("a", 1), ("b", 1)]))
}

/// Records what the aggregator would.
fn finish(hub: &mut Hub, clusters: &[&str]) -> String {
    let clusters = clusters.iter().map(|name| ((*name).to_owned(), Ending::default())).collect();
    let finished = Finished { run: RunId::of(&hub.typed()), clusters };
    hub.edit(json!({"metadata": {"annotations": {annotation::FINISHED: to_json(&finished).to_string()}}}));
    hub.placed()
}

#[test]
fn finished_job_goes_nowhere_whatever_happens() {
    let events: [fn(&mut Hub); 5] = [
        |hub| drop(hub.move_to(on(&["b"]))),
        |hub| drop(hub.edit_cluster("a", tainted("NoExecute"))),
        |hub| drop(hub.put(&cluster("d", 9))),
        |hub| hub.edit(json!({"spec": {"rescheduleTriggeredAt": "2031-01-01T00:00:00Z"}})),
        |hub| {
            hub.edit(json!({"metadata": {"uid": "new"}, "spec": {"resource": {"uid": "restored"}}, "status": null}));
            hub.move_to(on(&["b"]));
        },
    ];
    for (case, event) in events.into_iter().enumerate() {
        let mut hub = job(1, json!({"clusterAffinity": {"exclude": ["b", "c"]}}));
        finish(&mut hub, &["a"]);
        event(&mut hub);
        assert_eq!((hub.placed().as_str(), hub.kube_events.len()), ("a1", 0), "case {case}");
        hub.fleet.clusters.remove("a");
        assert_eq!(hub.placed(), "", "case {case}");
    }
}

#[test]
fn job_that_is_created_again_is_placed_afresh() {
    let mut hub = halves();
    finish(&mut hub, &["a", "b"]);
    assert_eq!(hub.move_to(weighted(&[("c", 1)])), "a1 b1");
    hub.edit(json!({"spec": {"resource": {"uid": "second"}}}));
    assert_eq!(hub.placed(), "c2");
}

#[test]
fn copy_that_finishes_while_it_drains_calls_its_replacement_off() {
    for placement in [|name| on(&[name]), |name| weighted(&[(name, 1)])] {
        let mut hub = job(2, placement("a"));
        assert_eq!(hub.move_to(placement("b")), "b2 -a");
        assert_eq!(finish(&mut hub, &["a"]), "a2");
    }
}

#[test]
fn cluster_whose_part_was_called_off_takes_another_only_in_need_and_once_its_work_is_gone() {
    let mut hub = job(4, weighted(&[("a", 1), ("b", 3)]));
    assert_eq!(hub.move_to(weighted(&[("c", 1)])), "b1 c3 -a");
    assert_eq!(finish(&mut hub, &["a"]), "a1 b3");
    hub.report_statuses(&[("b", "Healthy", json!({})), ("c", "Unknown", json!({}))]);
    hub.edit_cluster("b", tainted("NoExecute"));
    assert_eq!(hub.placed(), "a1 b3");
    hub.report_statuses(&[("b", "Healthy", json!({}))]);
    assert_eq!(hub.placed(), "a1 c3 -b");
}

#[test]
fn cluster_that_finished_a_part_which_was_called_off_takes_no_other() {
    let mut hub = job(4, weighted(&[("a", 1), ("b", 3)]));
    assert_eq!(hub.move_to(weighted(&[("c", 1)])), "b1 c3 -a");
    finish(&mut hub, &["a"]);
    assert_eq!(finish(&mut hub, &["a", "c"]), "a1 b3");
    hub.fleet.clusters.remove("b");
    assert_eq!((hub.placed().as_str(), hub.condition("Scheduled").reason.as_str()), ("a1", "CompletionsUnplaced"));
}

#[test]
fn once_a_duplicated_copy_has_finished_a_cluster_joins_only_in_place_of_a_running_one() {
    let mut hub = job(1, on(&["a", "b"]));
    finish(&mut hub, &["a"]);
    assert_eq!(hub.move_to(on(&["b", "c"])), "a1 b1");
    assert_eq!(hub.move_to(on(&["c"])), "a1 c1 -b");
}

#[test]
fn divided_job_keeps_its_clusters_and_only_its_parallelism_moves() {
    let mut hub = halves();
    assert_eq!(hub.move_to(weighted(&[("a", 3), ("b", 1), ("c", 4)])), "a1 b1");
    assert_eq!([hub.scale(8), hub.scale(1), hub.scale(0), hub.scale(2)], ["a6 b2", "a1 b1", "a0 b0", "a1 b1"]);
    finish(&mut hub, &["a"]);
    assert_eq!([hub.scale(5), hub.scale(1)], ["a1 b4", "a1 b1"]);
    hub.wait(60);
    assert!(hub.settle().is_empty());
}

#[test]
fn completions_move_only_as_a_whole_to_a_cluster_without_a_copy() {
    let mut hub = halves();
    assert_eq!(hub.move_to(weighted(&[("a", 1)])), "a1 b1");
    hub.edit_cluster("b", tainted("NoExecute"));
    assert_eq!((hub.placed().as_str(), hub.condition("FailoverPossible").reason.as_str()), ("a1 b1", "NowhereToGo"));
    assert_eq!(hub.move_to(weighted(&[("a", 1), ("c", 1)])), "a1 c1 -b");

    let mut hub = halves();
    hub.report_statuses(&[("b", "Healthy", json!({"succeeded": 3}))]);
    assert_eq!(hub.move_to(weighted(&[("a", 1), ("c", 1)])), "a1 b1", "an edit repeats no completion");
}

#[test]
fn completions_of_a_deleted_cluster_wait_for_another() {
    let mut hub = halves();
    finish(&mut hub, &["a"]);
    hub.fleet.clusters.remove("b");
    assert_eq!((hub.placed().as_str(), hub.condition("Scheduled").reason.as_str()), ("a1", "CompletionsUnplaced"));
    hub.put(&cluster("b", 9));
    assert_eq!((hub.placed().as_str(), hub.condition("Scheduled").reason.as_str()), ("a1 b1", "Success"));
}
