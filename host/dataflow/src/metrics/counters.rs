//! Counts of what each source, operator and sink has done in this process.

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// The records that a source read, an operator took, or a sink wrote.
    pub records: u64,
    pub late: u64,
    pub dead: u64,
    /// This count and those below apply only to operators.
    pub timers: u64,
    pub emitted: u64,
    pub lookups: u64,
    pub misses: u64,
}

/// The counts of all sources, operators and sinks, in the plan's order.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub sources: Vec<Counts>,
    pub operators: Vec<Counts>,
    pub sinks: Vec<Counts>,
}

impl Counters {
    pub fn new(sources: usize, operators: usize, sinks: usize) -> Self {
        let [sources, operators, sinks] = [sources, operators, sinks].map(|parts| vec![Counts::default(); parts]);
        Self { sources, operators, sinks }
    }
}
