//! From the engine's findings to violations and reports.

mod blame;
mod docket;
mod explain;
pub(crate) mod notices;
pub(crate) mod source;

use std::sync::Arc;

use blame::Blame;
pub(crate) use blame::identity;
pub(crate) use docket::Docket;

use crate::config::Suppressions;
use crate::engine::{Cause, Finding, Judge, Rules, StackId, StepId};
use crate::{Frame, Layer, Memory, Notice, Place, Reach, Report, Source, Violation};

/// Looks up a stack's frames, innermost first.
pub(crate) type Stacks<'a> = &'a dyn Fn(StackId) -> Arc<[Frame]>;

/// What a report says about its guard, whatever the verdict.
#[derive(Clone, Debug)]
pub(crate) struct Heading {
    pub name: String,
    pub rules: Rules,
    /// The warm-up in a few words.
    pub warm_up: String,
    pub watched: Vec<Source>,
    pub threads: Reach,
}

/// What came of one step's findings.
#[derive(Debug, Default)]
pub(crate) struct Review {
    /// Each with the stack of an allocation finding.
    pub violations: Vec<(Violation, Option<StackId>)>,
    /// The growth that stands.
    grown: Vec<(Place, StepId)>,
    /// The entries of the suppressions file that excused something.
    excusing: Vec<usize>,
}

impl Heading {
    pub fn new(name: &str, judge: &Judge, watched: Vec<Source>, threads: Reach) -> Self {
        let (rules, warm_up) = (judge.rules().clone(), judge.warm_up().to_string());
        Self {
            name: name.to_owned(),
            rules,
            warm_up,
            watched,
            threads,
        }
    }

    /// Explains the findings that no suppression excuses and that no other finding covers.
    /// `source` gives the text of a line: from its file for a live guard, from the trace for a replay.
    pub fn review(
        &self,
        findings: &[Finding],
        suppressions: &Suppressions,
        stacks: Stacks,
        source: impl Fn(&Frame) -> Option<String>,
    ) -> Review {
        let mut review = Review::default();
        let mut standing = Vec::new();
        for finding in findings {
            let blame = Blame::assign(finding, suppressions, stacks);
            if blame.stands(finding, &self.rules) {
                standing.push((finding, blame));
            } else {
                review.excusing.extend(blame.excusing);
            }
        }
        for (finding, blame) in &standing {
            if let Cause::Growth { .. } = finding.cause {
                review.grown.push((finding.place, finding.step));
            }
            review.excusing.extend(&blame.excusing);
            if !standing.iter().any(|(other, _)| covers(other, finding)) {
                let stack = match finding.cause {
                    Cause::Allocation { first, .. } => Some(first.stack),
                    _ => None,
                };
                let mut violation = explain::violation(self, finding, blame);
                if let Some(site) = violation.sites.first_mut() {
                    site.source = site.location().and_then(&source);
                }
                review.violations.push((violation, stack));
            }
        }
        for &entry in &review.excusing {
            suppressions.entry(entry).note_use();
        }
        review
    }

    /// The report of a guard that has ended. `notices` are those that the judge cannot know of.
    pub fn report(self, judge: &Judge, docket: Docket, mut notices: Vec<Notice>) -> Report {
        if judge.judged_steps() == 0 && docket.is_empty() {
            notices.push(notices::no_steady_step(&self.name, judge));
        }
        let violations = docket.into_violations();
        // A leak makes the driver's pool take more memory too, which is no refill.
        let leaks = |place| {
            violations
                .iter()
                .any(|each| each.check == crate::Check::Growth && each.place == place)
        };
        Report {
            name: self.name,
            rule: self.rules.rule,
            steps: judge.ended_steps(),
            judged_steps: judge.judged_steps(),
            warm_up: judge.warm_up().clone(),
            allowed: judge.allowed(),
            usage: judge.usage(),
            advice: judge
                .refilling()
                .filter(|&place| !leaks(place))
                .map(notices::refills)
                .collect(),
            violations,
            notices,
            watched: self.watched,
            threads: self.threads,
        }
    }
}

/// Whether `other` says all that `finding` would: growth comes before the spike that it causes, and
/// blocks with stacks before a total that holds the same blocks.
fn covers(other: &Finding, finding: &Finding) -> bool {
    let is_growth = |finding: &Finding| matches!(finding.cause, Cause::Growth { .. });
    let is_spike = |finding: &Finding| matches!(finding.cause, Cause::Spike { .. });
    let as_telling = is_growth(other) || (is_spike(other) && is_spike(finding));
    match (other.place.layer, finding.place.layer) {
        _ if other.place == finding.place => is_growth(other) && is_spike(finding),
        (Layer::Held, Layer::Counters) | (Layer::ExecutableGraphs, Layer::Graphs) => {
            as_telling
                && other.place.memory == Memory::Device
                && other.place.device == finding.place.device
        }
        _ => false,
    }
}
