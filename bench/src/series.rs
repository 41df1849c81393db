//! A figure from each round, and its statistics.

use crate::protocol::Outcome;

#[derive(Clone, Debug)]
pub struct Series(pub Vec<f64>);

impl Series {
    /// The lower quartile, the median and the upper quartile.
    pub fn quartiles(&self) -> [f64; 3] {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        [0.25, 0.5, 0.75].map(|share| {
            let rank = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
            if below == above {
                below
            } else {
                below + (above - below) * rank.fract()
            }
        })
    }
}

pub fn median(values: Vec<f64>) -> f64 {
    Series(values).quartiles()[1]
}

/// `a / b`, round by round. Noise can make an added time negative, and nothing is a share of that.
pub fn ratio(a: &Outcome<Series>, b: &Outcome<Series>) -> Outcome<Series> {
    paired(a, b, |a, b| if b > 0.0 { a / b } else { f64::INFINITY })
}

/// `a / b` in the calmer half of the rounds, for two variants that take about as long as each other.
/// Other work on the machine only adds time. The product of both times shows it, and favours neither side.
pub fn calm_ratio(a: &Outcome<Series>, b: &Outcome<Series>) -> Outcome<Series> {
    let load = paired(a, b, |a, b| a * b)?.0;
    let usual = median(load.clone());
    let rounds = ratio(a, b)?.0.into_iter().zip(load);
    let calm = rounds.filter_map(|(ratio, load)| (load <= usual).then_some(ratio));
    Ok(Series(calm.collect()))
}

/// `a - b`, round by round.
pub fn added(a: &Outcome<Series>, b: &Outcome<Series>) -> Outcome<Series> {
    paired(a, b, |a, b| a - b)
}

fn paired(
    a: &Outcome<Series>,
    b: &Outcome<Series>,
    combine: fn(f64, f64) -> f64,
) -> Outcome<Series> {
    let pairs = a.clone()?.0.into_iter().zip(b.clone()?.0);
    Ok(Series(pairs.map(|(a, b)| combine(a, b)).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_interpolate() {
        assert_eq!(
            Series(vec![4.0, 1.0, 3.0, 2.0]).quartiles(),
            [1.75, 2.5, 3.25]
        );
        assert_eq!(Series(vec![7.0]).quartiles(), [7.0; 3]);
    }

    #[test]
    fn a_slow_round_cancels_out_of_a_ratio() {
        let (a, b) = (Series(vec![2.0, 20.0, 4.0]), Series(vec![1.0, 10.0, 2.0]));
        assert_eq!(ratio(&Ok(a), &Ok(b)).unwrap().quartiles(), [2.0; 3]);
    }

    #[test]
    fn a_round_in_which_either_side_was_disturbed_is_not_calm() {
        let a = Ok(Series(vec![11.0, 30.0, 11.0, 11.0]));
        let b = Ok(Series(vec![10.0, 10.0, 30.0, 10.0]));
        assert_eq!(calm_ratio(&a, &b).unwrap().0, [1.1; 2]);
    }
}
