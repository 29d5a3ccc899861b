//! The objects that the load consists of.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::object;

/// Replicas for each member, until a move.
pub const SHARE: i64 = 2;
/// Counts a Deployment's updates, so that a later one is known to include an earlier one.
const REVISION: &str = "loadtest.fleetwake.io/revision";

/// One version of one Deployment.
#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub revision: usize,
    pub image: String,
    /// The replicas that each member should have. With none it should have no copy.
    pub shares: Vec<i64>,
}

impl Workload {
    /// The Deployment, as a user would write it.
    pub fn deployment(&self, namespace: &str) -> Value {
        let env: Vec<_> =
            (0..8).map(|n| json!({"name": format!("SETTING_{n}"), "value": format!("value-{n}")})).collect();
        let container = json!({
            "name": "app", "image": self.image, "env": env, "ports": [{"containerPort": 8080}],
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
        });
        let labels = json!({"app": self.name});
        let pod = json!({"labels": labels, "annotations": {REVISION: self.revision.to_string()}});
        let mut deployment = object("apps/v1", "Deployment", namespace, &self.name);
        deployment["spec"] = json!({
            "replicas": self.replicas(), "selector": {"matchLabels": labels},
            "template": {"metadata": pod, "spec": {"containers": [container]}},
        });
        deployment["metadata"]["labels"] = labels;
        deployment
    }

    /// The replicas on all members together.
    pub fn replicas(&self) -> i64 {
        self.shares.iter().sum()
    }
}

/// What matters of a stored Deployment.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub revision: Option<usize>,
    pub image: String,
    pub replicas: i64,
    /// Whether its status is for this generation, with exactly its replicas updated and ready.
    pub is_ready: bool,
}

impl Seen {
    /// Reads a Deployment of the hub or of a member.
    pub fn of(deployment: &Value) -> Self {
        let (spec, status) = (&deployment["spec"], &deployment["status"]);
        let counts = ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"];
        Self {
            revision: spec["template"]["metadata"]["annotations"][REVISION].as_str().and_then(|text| text.parse().ok()),
            image: spec["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default().to_owned(),
            replicas: spec["replicas"].as_i64().unwrap_or_default(),
            is_ready: status["observedGeneration"] == deployment["metadata"]["generation"]
                && counts.iter().all(|count| status[count] == spec["replicas"]),
        }
    }
}

/// The policy that divides every Deployment of the namespace evenly between these members.
pub fn policy(namespace: &str, members: &[&str]) -> Value {
    let mut policy = object("policy.karmada.io/v1alpha1", "PropagationPolicy", namespace, "all");
    policy["spec"] = json!({
        "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}],
        "placement": {
            "clusterAffinity": {"clusterNames": members},
            "replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"},
        },
    });
    policy
}

#[cfg(test)]
impl Workload {
    /// `web`, in this revision.
    pub fn sample(revision: usize, shares: &[i64]) -> Self {
        Self { name: "web".into(), revision, image: format!("app:{revision}"), shares: shares.to_vec() }
    }

    /// The Deployment as a server stores it once this many replicas are ready.
    pub fn stored(&self, replicas: i64) -> Value {
        let mut stored = self.deployment("load");
        stored["metadata"]["generation"] = 1.into();
        stored["spec"]["replicas"] = replicas.into();
        stored["status"] = json!({
            "observedGeneration": 1, "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas,
            "availableReplicas": replicas,
        });
        stored
    }
}
