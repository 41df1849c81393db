//! The statistics that are compared, and how far each may rise.

use std::str::FromStr;

use serde::Serialize;

use crate::model::{SiteUsage, Size};

/// Runs of one program differ a little in their bytes, where threads race or lengths vary.
const DEFAULT_FOR_BYTES: Amount = Amount::Percent(5.0);

/// One more allocation in each step fails, however many there were. One now and then does not.
const DEFAULT_FOR_ALLOCATIONS: Amount = Amount::Allocations(0.5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Statistic {
    Peak,
    Kept,
    /// The mean of the steps after the warm-up.
    Allocations,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    /// Of the old run's statistic.
    Percent(f64),
    Bytes(Size),
    Allocations(f64),
}

/// One `--tolerance`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tolerance {
    /// `None` is each statistic that the amount suits.
    statistic: Option<Statistic>,
    amount: Amount,
}

impl Statistic {
    pub const ALL: [Self; 3] = [Self::Peak, Self::Kept, Self::Allocations];

    /// A site's part in it. The allocations are those of all steps.
    pub fn of_site(self, site: &SiteUsage) -> u64 {
        match self {
            Self::Peak => site.at_peak.get(),
            Self::Kept => site.kept.get(),
            Self::Allocations => site.allocations,
        }
    }

    /// How far it may rise from `old`. Tolerances that name it replace those that name none, and of
    /// several the widest applies.
    pub fn allowance(self, old: f64, tolerances: &[Tolerance]) -> f64 {
        let is_count = self == Self::Allocations;
        let of = |amount| match amount {
            Amount::Percent(percent) => Some(old * percent / 100.0),
            Amount::Bytes(size) => (!is_count).then_some(size.get() as f64),
            Amount::Allocations(count) => is_count.then_some(count),
        };
        let widest = |statistic| {
            let given = tolerances.iter().filter(|it| it.statistic == statistic);
            given.filter_map(|it| of(it.amount)).reduce(f64::max)
        };
        let default = match self {
            Self::Allocations => DEFAULT_FOR_ALLOCATIONS,
            _ => DEFAULT_FOR_BYTES,
        };
        let allowance = widest(Some(self)).or(widest(None)).or(of(default));
        allowance.unwrap_or_default()
    }
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, text) = text.split_once('=').unwrap_or(("", text));
        let statistic = match name.trim().to_ascii_lowercase().as_str() {
            "" => None,
            "peak" => Some(Statistic::Peak),
            "kept" => Some(Statistic::Kept),
            "allocations" => Some(Statistic::Allocations),
            _ => {
                return Err(format!(
                    "unknown statistic `{name}`; expected `peak`, `kept` or `allocations`"
                ));
            }
        };
        let number = |text: &str| match text.trim().parse::<f64>() {
            Ok(number @ 0.0..f64::INFINITY) => Ok(number),
            _ => Err(format!(
                "expected a number of 0 or more, such as 5 or 2.5, and found `{text}`"
            )),
        };
        let text = text.trim();
        let amount = match (text.strip_suffix('%'), number(text)) {
            (Some(percent), _) => Amount::Percent(number(percent)?),
            (_, count) if statistic == Some(Statistic::Allocations) => Amount::Allocations(count?),
            (_, Ok(0.0)) => Amount::Percent(0.0),
            (_, Ok(_)) => {
                return Err(format!(
                    "`{text}` needs a unit, as in `{text}%` or `{text}MiB`"
                ));
            }
            _ => Amount::Bytes(text.parse().map_err(|error| format!("{error}"))?),
        };
        Ok(Self { statistic, amount })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_statistic_gets_the_widest_of_the_tolerances_that_fit_it_best() {
        for (given, expected) in [
            (&[][..], [50.0, 50.0, 0.5]),
            (&["0"], [0.0; 3]),
            (&[" 10 % "], [100.0; 3]),
            (&["1 KiB"], [1024.0, 1024.0, 0.5]),
            (&["1%", "20B"], [20.0, 20.0, 10.0]),
            (&["20%", "Peak = 1%", "allocations=2"], [10.0, 200.0, 2.0]),
        ] {
            let given: Vec<Tolerance> = given.iter().map(|it| it.parse().unwrap()).collect();
            assert_eq!(
                Statistic::ALL.map(|it| it.allowance(1000.0, &given)),
                expected
            );
        }
    }

    #[test]
    fn an_amount_that_could_mean_two_things_is_refused() {
        for (given, cause) in [
            ("5", "needs a unit, as in `5%`"),
            ("0.05", "needs a unit"),
            ("2,5%", "found `2,5`"),
            ("-1%", "0 or more"),
            ("nan%", "0 or more"),
            ("allocations=1MiB", "found `1MiB`"),
            ("speed=1%", "unknown statistic `speed`"),
            ("4M", "invalid size `4M`"),
        ] {
            let error = given.parse::<Tolerance>().unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
