//! Summaries of samples.

/// The smallest sample that at least `percent` of all samples do not exceed.
pub fn percentile(samples: &[f64], percent: usize) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied()
}

/// Arrivals a second between the first tenth and the last fifth, which leaves out start-up and stragglers.
pub fn sustained_rate(seconds: &[f64]) -> Option<f64> {
    let (from, to) = (percentile(seconds, 10)?, percentile(seconds, 80)?);
    let arrivals = seconds.iter().filter(|at| **at > from && **at <= to).count();
    (to > from).then(|| arrivals as f64 / (to - from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_a_sample_by_nearest_rank() {
        let hundred: Vec<_> = (1..=100).rev().map(f64::from).collect();
        assert_eq!([50, 99, 100].map(|percent| percentile(&hundred, percent)), [Some(50.0), Some(99.0), Some(100.0)]);
        assert_eq!([50, 99].map(|percent| percentile(&[9.0, 1.0, 2.0], percent)), [Some(2.0), Some(9.0)]);
        assert_eq!(percentile(&[], 50), None);
    }

    #[test]
    fn a_slow_start_and_a_straggler_do_not_change_the_sustained_rate() {
        let arrivals: Vec<_> = (0..99).map(|index| 7.0 + f64::from(index) / 4.0).chain([500.0]).collect();
        assert_eq!(sustained_rate(&arrivals), Some(4.0));
        assert_eq!(sustained_rate(&[1.0; 20]), None);
    }
}
