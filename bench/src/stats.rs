//! Medians, and the spread around them.

pub fn quantile(values: &[f64], quantile: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * quantile).round() as usize]
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Formats the median of the round-by-round ratios, with their interquartile range in brackets.
pub fn paired_ratio(ours: &[f64], theirs: &[f64]) -> String {
    let ratios: Vec<f64> = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect();
    format!(
        "{:.2} ({:.2} to {:.2})",
        median(&ratios),
        quantile(&ratios, 0.25),
        quantile(&ratios, 0.75)
    )
}
