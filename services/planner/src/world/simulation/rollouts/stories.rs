//! Single rules of a staged rollout, each on a sound log.

use fleetwake_events::Target;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    ReasonCode,
    json::Untyped,
    kind,
    rollout::{Phase, RequestAction, RolloutStatus},
};

use super::{
    CLUSTERS, Simulation,
    app::{self, release_of},
};

impl Simulation {
    pub(super) fn stable() -> Self {
        let mut simulation = Self::new(0);
        simulation.calm_until(Phase::Complete).unwrap();
        // These stories change the stages and the labels that the invariants assume.
        simulation.checks_invariants = false;
        simulation
    }

    pub(super) fn patch(&mut self, target: &Target, patch: Value) {
        self.world.edit(target, |stored| {
            let mut next = stored.unwrap().clone();
            next.merge(&patch);
            next
        });
    }

    fn set_ready(&mut self, cluster: &'static str, is_ready: bool) {
        let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
        self.patch(&Target::hub(kind::CLUSTER, "", cluster), json!({"status": {"conditions": [ready]}}));
        self.faults.set_reachable(cluster, is_ready, &mut self.world);
    }

    /// Lets some seconds pass, and returns the rollout's status.
    pub(super) fn wait(&mut self) -> RolloutStatus {
        (0..12).for_each(|_| self.turn(1).unwrap());
        app::rollout(&self.world).status
    }

    /// The release of an object on each cluster, or `-`.
    pub(super) fn releases(&self, object: &Target) -> String {
        let on = |cluster| self.world.get(&object.clone().on(cluster)).map_or("-".into(), |it| release_of(&it));
        CLUSTERS.map(on).join(" ")
    }
}

#[test]
fn offline_cluster_is_named_is_passed_over_within_the_budget_and_catches_up() {
    let mut fleet = Simulation::stable();
    fleet.set_ready("c", false);
    fleet.release(false);
    fleet.calm_until(Phase::AwaitingApproval).unwrap();
    fleet.request(RequestAction::Approve);
    let status = fleet.wait();
    assert!(status.phase == Some(Phase::Progressing) && status.message().ends_with("clusters: c"), "{status:?}");
    assert_eq!(fleet.releases(&app::web()), "1 1 0 1");

    let mut stages = json!(app::rollout(&fleet.world).spec.stages);
    stages[2]["maxUnreachable"] = 1.into();
    fleet.patch(&app::rollout_target(), json!({"spec": {"stages": stages}}));
    assert_eq!(fleet.wait().message(), "revision 2 is stable; c will catch up");
    fleet.set_ready("c", true);
    assert_eq!(fleet.wait().message(), "revision 2 is stable");
    assert_eq!(fleet.releases(&app::web()), "1 1 1 1");
}

#[test]
fn halt_leaves_the_canary_and_the_stable_content_goes_back_without_gates() {
    let mut fleet = Simulation::stable();
    let (good, rollout) = (fleet.world.get(&app::web()).unwrap(), app::rollout_target());
    fleet.patch(&rollout, json!({"spec": {"onFailure": "Halt"}}));
    fleet.patch(&app::web(), json!({"metadata": {"annotations": {"release": "1-bad"}}}));
    assert_eq!(fleet.wait().failure.unwrap().reason, ReasonCode::CopyFailed);
    assert_eq!(fleet.releases(&app::web()), "1-bad 0 0 0");

    fleet.patch(&app::web(), json!({"metadata": {"annotations": good["metadata"]["annotations"]}}));
    let status = fleet.wait();
    assert_eq!((status.phase, status.stable_revision), (Some(Phase::Complete), 3));
    assert_eq!(fleet.releases(&app::web()), "0 0 0 0");
}

#[test]
fn app_without_its_rollout_is_frozen_but_scales_until_the_label_goes() {
    let mut fleet = Simulation::stable();
    fleet.world.remove(&app::rollout_target());
    fleet.patch(&app::web(), json!({"metadata": {"annotations": {"release": "1"}}, "spec": {"replicas": 12}}));
    fleet.turn(1).unwrap();
    assert_eq!(fleet.releases(&app::web()), "0 0 0 0");
    assert_eq!(fleet.world.get(&app::web().on("d")).unwrap()["spec"]["replicas"], 3);
    let binding = fleet.world.get(&Target::hub(kind::RESOURCE_BINDING, "shop", "web-deployment")).unwrap();
    assert!(binding["status"]["conditions"].to_string().contains("RolloutUnavailable"), "{binding}");

    fleet.patch(&app::web(), json!({"metadata": {"labels": {"fleetwake.io/rollout": null}}}));
    fleet.turn(1).unwrap();
    assert_eq!(fleet.releases(&app::web()), "1 1 1 1");
}

#[test]
fn removing_the_label_is_staged_like_an_edit() {
    let mut fleet = Simulation::stable();
    let unlabelled = json!({"labels": {"fleetwake.io/rollout": null}, "annotations": {"release": "1"}});
    fleet.patch(&app::secret(), json!({"metadata": unlabelled}));
    assert_eq!(fleet.wait().phase, Some(Phase::AwaitingApproval));
    assert_eq!(fleet.releases(&app::secret()), "1 1 0 0");
    fleet.request(RequestAction::Abort);
    assert_eq!(fleet.wait().phase, Some(Phase::RolledBack));
    assert_eq!(fleet.releases(&app::secret()), "0 0 0 0");
}

#[test]
fn revision_keeps_the_variables_of_its_override_policies() {
    let mut fleet = Simulation::stable();
    let overriders = json!({"annotationsOverrider": [{"operator": "add", "value": {"site": "${cluster.name}"}}]});
    let policy = json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "OverridePolicy",
        "metadata": {"namespace": "shop", "name": "site", "annotations": {"fleetwake.io/variables": "true"}},
        "spec": {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "overrideRules": [{"overriders": overriders}]},
    });
    fleet.world.load(None, policy);
    fleet.calm_until(Phase::AwaitingApproval).unwrap();
    fleet.calm_until(Phase::Complete).unwrap();
    // To be scaled, the clusters that stay behind are rendered from the stored revision.
    fleet.patch(&app::web(), json!({"metadata": {"annotations": {"release": "1"}}, "spec": {"replicas": 12}}));
    fleet.wait();
    assert_eq!(fleet.releases(&app::web()), "1 1 0 0");
    for cluster in CLUSTERS {
        assert_eq!(fleet.world.get(&app::web().on(cluster)).unwrap()["metadata"]["annotations"]["site"], cluster);
    }
}

#[test]
fn job_that_fails_on_the_canary_runs_nowhere_else() {
    let mut fleet = Simulation::stable();
    let job = app::target("batch/v1", "Job", "migrate");
    let selectors =
        [("apps/v1", "Deployment"), ("batch/v1", "Job")].map(|it| json!({"apiVersion": it.0, "kind": it.1}));
    fleet.patch(
        &Target::hub(kind::PROPAGATION_POLICY, "shop", "shop"),
        json!({"spec": {"resourceSelectors": selectors}}),
    );
    let metadata = json!({"namespace": "shop", "name": "migrate", "labels": {"fleetwake.io/rollout": "shop"}, "annotations": {"release": "1"}});
    let spec = json!({"parallelism": 4, "completions": 4, "template": {"spec": {"containers": [{"name": "app", "image": "app:1"}]}}});
    fleet.world.load(None, json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}));
    fleet.calm_until(Phase::Soaking).unwrap();
    let copy = fleet.world.get(&job.clone().on("a")).unwrap();
    let mut failed = copy.clone();
    failed["status"] = json!({"failed": 1, "conditions": [{"type": "Failed", "status": "True"}]});
    fleet.world.store.replace(Some("a"), &copy, failed);
    assert_eq!(fleet.wait().failure.unwrap().message, "Job migrate has failed on a");
    assert_eq!(fleet.releases(&job), "1 - - -");
}

#[test]
fn workload_follows_its_configuration_by_itself_and_stays_there_until_that_is_back() {
    let mut fleet = Simulation::stable();
    let rendered = |fleet: &Simulation| {
        let works = fleet.world.entries().filter(|it| it.whole.header.namespace == "karmada-es-a");
        let mut manifests = works.filter_map(|it| it.object()).map(|it| it["spec"]["workload"]["manifests"][0].clone());
        release_of(&manifests.find(|it| it.kind() == "Deployment").unwrap())
    };
    // The member takes no write, though its Cluster still says that it is ready.
    fleet.faults.set_reachable("a", false, &mut fleet.world);
    fleet.release(false);
    let configuring = fleet.wait();
    assert_eq!(rendered(&fleet), "0");

    // Its pods have yet to report, and so has the status.
    fleet.faults.set_reachable("a", true, &mut fleet.world);
    fleet.drain().unwrap();
    assert_eq!((rendered(&fleet), app::rollout(&fleet.world).status), ("1".into(), configuring));

    fleet.faults.set_reachable("a", false, &mut fleet.world);
    fleet.request(RequestAction::Abort);
    fleet.wait();
    assert_eq!(rendered(&fleet), "1");
    fleet.request(RequestAction::Retry);
    fleet.wait();
    assert_eq!(rendered(&fleet), "1");
    fleet.request(RequestAction::Abort);
    fleet.faults.set_reachable("a", true, &mut fleet.world);
    fleet.wait();
    assert_eq!([app::web(), app::secret()].map(|it| fleet.releases(&it)), ["0 0 0 0"; 2]);
}

#[test]
fn old_pods_that_go_on_serving_open_no_gate() {
    let mut fleet = Simulation::stable();
    fleet.patch(&app::web(), json!({"metadata": {"annotations": {"release": "1-stuck"}}}));
    assert_eq!(fleet.wait().message(), "stage canary of revision 2 waits for a to turn healthy");
    fleet.turn(600).unwrap();
    assert_eq!(fleet.wait().failure.unwrap().reason, ReasonCode::DeadlineExceeded);
    assert_eq!(fleet.releases(&app::web()), "0 0 0 0");
}

#[test]
fn application_failover_fails_the_revision_and_its_target_runs_the_stable_one() {
    let mut fleet = Simulation::stable();
    let failover = json!({"application": {"decisionConditions": {"tolerationSeconds": 3}}});
    let containers = json!([{"name": "app", "image": "app:0"}]);
    let db = json!({"spec": {"replicas": 4, "template": {"spec": {"containers": containers}}}});
    fleet.select_the_release();
    fleet.patch(&app::policy(), json!({"spec": {"failover": failover, "propagateDeps": true}}));
    fleet.add(&app::database(), db);
    fleet.calm_until(Phase::Complete).unwrap();
    fleet.patch(&app::rollout_target(), json!({"spec": {"onFailure": "Halt"}}));

    // A StatefulSet never says that it has given up.
    fleet.patch(&app::database(), json!({"metadata": {"annotations": {"release": "1-bad"}}}));
    fleet.calm_until(Phase::Halted).unwrap();
    let failure = fleet.wait().failure.unwrap();
    assert_eq!(failure.reason, ReasonCode::CopyFailed);
    assert_eq!(failure.message, "application failover has evicted StatefulSet db from a");
    assert_eq!(fleet.releases(&app::database()), "- 0 0 0");
    let share = |cluster| fleet.world.get(&app::database().on(cluster))?["spec"]["replicas"].as_i64();
    assert_eq!(CLUSTERS.into_iter().filter_map(share).sum::<i64>(), 4);
}
