//! A plan, for people and for programs.

pub mod list;
pub mod remarks;
pub mod table;

use std::io;

use fleetwake_events::Reason;
use fleetwake_schemas::{
    Reference,
    condition::{Truth, Verdict},
    validation::ACCEPTED,
};

use crate::{
    Plan,
    outcome::{Outcome, key_title},
    plan::PLANNING,
    text::{printable, title},
};

/// What does not go as its policy asks, and why.
pub fn failures(plan: &Plan) -> Vec<(String, String)> {
    let mut failures = plan.baseline.as_ref().map(|baseline| baseline.refusals.clone()).unwrap_or_default();
    for (key, outcome) in &plan.outcomes {
        let failed = outcome.failures().into_iter();
        failures.extend(failed.map(|failure| (key_title(key), format!("{}: {}", failure.reason, failure.message))));
        if outcome.binding.is_none() && outcome.works.is_empty() && outcome.claimant().is_some() {
            failures.push((key_title(key), verdict(plan, key)));
        }
    }
    let scripts = plan.world.fleet().into_iter().flat_map(|fleet| fleet.customizations.values());
    for script in scripts {
        let Verdict { conditions, .. } = &script.status;
        let refused = conditions.iter().filter(|held| held.r#type == ACCEPTED && held.status == Truth::False);
        failures.extend(refused.map(|held| (title(&script.kind, "", &script.metadata.name), held.message.clone())));
    }
    failures
}

/// Writes the failures, the objects that go nowhere, and with `explain` all reasons.
pub fn write_reasons(plan: &Plan, out: &mut dyn io::Write, explain: bool) -> io::Result<()> {
    write_section(out, "Failures", &failures(plan))?;
    let unclaimed = plan.outcomes.iter().filter(|(_, outcome)| is_unclaimed(outcome));
    let unclaimed: Vec<_> = unclaimed.map(|(key, _)| (key_title(key), verdict(plan, key))).collect();
    write_section(out, "Not claimed by any policy", &unclaimed)?;
    for key in plan.outcomes.keys().filter(|_| explain) {
        let reasons = PLANNING.iter().flat_map(|service| plan.world.reasons(service.name, key));
        let lines: Vec<_> = reasons.map(|(service, reason)| (service.to_owned(), sentence(&reason))).collect();
        write_section(out, &key_title(key), &lines)?;
    }
    Ok(())
}

fn is_unclaimed(outcome: &Outcome) -> bool {
    outcome.template.is_some() && outcome.binding.is_none() && outcome.works.is_empty() && outcome.claimant().is_none()
}

/// Why an object has neither binding nor Work.
fn verdict(plan: &Plan, key: &Reference) -> String {
    let service = if key.is_namespace() { fleetwake_renderer::SERVICE } else { fleetwake_detector::SERVICE };
    let reasons = plan.world.reasons(service.name, key);
    reasons.iter().map(|(_, reason)| sentence(reason)).collect::<Vec<_>>().join("; ")
}

fn sentence(reason: &Reason) -> String {
    reason.cluster.iter().fold(reason.message.clone(), |message, cluster| format!("{cluster}: {message}"))
}

fn write_section(out: &mut dyn io::Write, heading: &str, lines: &[(String, String)]) -> io::Result<()> {
    if !lines.is_empty() {
        writeln!(out, "\n{}:", printable(heading))?;
    }
    lines.iter().try_for_each(|(subject, text)| {
        writeln!(out, "  {}{}{}", printable(subject), if text.is_empty() { "" } else { ": " }, printable(text))
    })
}
