//! Chooses among the entries of a mix by their weights.

pub(crate) struct Weighted<T> {
    /// Each choice comes with the sum of the weights up to its own.
    choices: Vec<(f64, T)>,
    seed: u64,
}

impl<T> Weighted<T> {
    /// There must be at least one.
    pub fn new(weighted: impl IntoIterator<Item = (f64, T)>, seed: u64) -> Self {
        let mut sum = 0.0;
        let add_up = |(weight, choice)| {
            sum += weight;
            (sum, choice)
        };
        Self { choices: weighted.into_iter().map(add_up).collect(), seed }
    }

    /// The choice and its position. The draw is seeded by the request's number, so that it does not
    /// depend on the thread.
    #[inline]
    pub fn choose(&self, number: u64) -> (usize, &T) {
        let last = self.choices.len() - 1;
        let mut random =
            fastrand::Rng::with_seed(!self.seed ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let draw = random.f64() * self.choices[last].0;
        let index = self.choices.partition_point(|(sum, _)| *sum < draw).min(last);
        (index, &self.choices[index].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_follow_their_weights() {
        let mix = Weighted::new([(1.0, 'a'), (3.0, 'b')], 7);
        let firsts = (0..10_000).filter(|number| mix.choose(*number) == (0, &'a')).count();
        assert!((2_300..2_700).contains(&firsts), "{firsts}");
    }
}
