//! Making a template's status wait for its staged rollout, and fail with it, as release tools expect of a workload.

use fleetwake_events::Context;
use fleetwake_interpreter::Rollup;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    ReasonCode, Reference, Time,
    json::{self, Untyped},
    rollout::{self, StagedRollout},
};

/// The rollout of a template, and whether it has compared the template as it is now.
pub(crate) struct Staging<'a> {
    rollout: Option<&'a StagedRollout>,
    is_compared: bool,
}

impl<'a> Staging<'a> {
    pub(crate) fn of(template: &Value, ctx: &Context<'a>) -> Option<Self> {
        let name = rollout::named_by(template).filter(|_| !ctx.settings.skips_stages)?;
        let rollout = ctx.fleet.rollout(template.meta("namespace"), name);
        let object = rollout.and_then(|rollout| rollout.object(&Reference::of(template)));
        Some(Self { rollout, is_compared: object.is_some_and(|it| it.generation == template.generation()) })
    }

    /// Whether a cluster has just been admitted and has yet to answer, so that another change of status is imminent.
    pub(crate) fn awaits_answer(&self) -> bool {
        self.rollout
            .is_some_and(|StagedRollout { status, .. }| status.clusters.iter().any(|it| status.is_following(it)))
    }

    /// Counts no pod as updated whose stage has yet to pass.
    pub(crate) fn hold_back(&self, rollup: &mut Rollup) {
        // Without a rollout the Works are frozen, and their generation tells whether they are behind.
        let Some(rollout) = self.rollout else { return };
        for copy in &mut rollup.copies {
            if !self.is_compared || !rollout.has_passed(&copy.report.cluster_name) {
                copy.count_as_outdated();
            }
        }
    }

    /// Gives a Deployment whose revision has failed the status at which `kubectl rollout status`, Helm and Flux give up.
    pub(crate) fn report_failure(&self, template: &Value, status: &mut Value, ctx: &Context) {
        let failed = self.rollout.filter(|it| it.status.failure.is_some() && it.status.collecting.is_none());
        let is_deployment = template.kind() == "Deployment" && template.api_version() == "apps/v1";
        let Some(rollout) = failed.filter(|_| self.is_compared && is_deployment) else { return };
        let (reason, now) = (ReasonCode::ProgressDeadlineExceeded, Time::from(ctx.now));
        let message = format!("StagedRollout {}: {}", rollout.metadata.name, rollout.status.message());
        let is_progress = |condition: &&Value| condition["type"] == "Progressing";
        let stored = template["status"]["conditions"].items().iter().find(is_progress);
        let failure = stored.filter(|it| it["message"] == message).cloned().unwrap_or_else(|| {
            json!({
                "type": "Progressing", "status": "False", "reason": reason, "message": message,
                "lastUpdateTime": now, "lastTransitionTime": now,
            })
        });
        let others = status["conditions"].items().iter().filter(|it| !is_progress(it)).cloned();
        let conditions: Value = others.chain([failure]).collect();
        json::set(status, &["conditions"], conditions);
        json::set(status, &["observedGeneration"], template.generation());
    }
}
