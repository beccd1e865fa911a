//! What a pipeline asks of a connector's source settings, and what it tells them.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tidemill_core::connector::Source;
use tidemill_core::limits::Caps;
use tidemill_core::plan::TimeUnit;
use tidemill_core::task::Task;

use super::{FileOptions, FormatName, Mistake};
use crate::format::TextFormat;

/// One source's settings, as the pipeline file gives them.
pub trait SourceConfig {
    /// Checks the settings and builds the source. It may read a local file that the settings name, but must not
    /// touch the input or the network: that waits for `Source::survey` or `Source::open`.
    fn build(&self, request: SourceRequest<'_>) -> Result<Arc<dyn Source>, Mistake>;

    /// May be called before `build`, so the settings may still be wrong.
    fn capabilities(&self) -> Capabilities;

    /// Names something outside the job that this source writes to, such as a consumer group's offsets.
    /// Sinks find the name in [`Neighbours`](super::Neighbours), and can refuse to use the same thing.
    fn claim(&self, _job: &str, _source: &str) -> Option<String> {
        None
    }
}

/// What the rest of the pipeline may rely on from a source.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub extent: Extent,
    /// Whether each record comes with a key, which `@key` names.
    pub has_keys: bool,
    /// Whether each record comes with a timestamp, so that `time.field` may be left out.
    pub has_times: bool,
    /// Whether the records are a table's partial changes, which the pipeline must pass through a normalizer.
    pub is_table: bool,
}

impl Capabilities {
    /// A source whose records have no key or timestamp outside their fields.
    pub const fn plain(extent: Extent) -> Self {
        Self { extent, has_keys: false, has_times: false, is_table: false }
    }
}

/// When a source's input ends, without `follow`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// The input is already stored, and ends where it ends now.
    Finite,
    /// The input arrives live, and ends when its writer closes it.
    UntilClosed,
    Endless,
}

/// The settings that all sources share, and what a source needs to know of the job around it.
pub struct SourceRequest<'a> {
    pub job: &'a str,
    /// The source's name.
    pub name: &'a str,
    /// The folder that relative paths start from.
    pub base: &'a Path,
    pub format: Option<FormatName>,
    /// The compiled `pattern`, if there is one.
    pub text: Option<TextFormat>,
    pub file_options: FileOptions,
    pub follow: bool,
    pub preload: bool,
    /// The source's time field, and the key fields of the operators that read it.
    pub wanted_fields: Vec<String>,
    /// The unit in which queries read a number as a time. `None` if the source's times have a `format`.
    pub time_unit: Option<TimeUnit>,
    /// Whether the records' own keys can reach an operator or a sink.
    pub are_keys_used: bool,
    /// Whether the source is opened only to see what its records look like. It must then read from the start of its
    /// input, and take nothing away from a later reader.
    pub is_sample: bool,
    pub caps: Caps,
    pub share: Share,
}

/// The partitions of a source that one task of a cluster reads. The default is all of them.
#[derive(Clone, Copy)]
pub struct Share {
    pub task: Task,
    /// How many partitions the topic had when the cluster began.
    pub partitions: u32,
    pub keys: Keys,
    /// Whether the source is a repartition topic, whose records are deleted once they are read.
    pub is_shuffle: bool,
}

/// What the job's state assumes about which partition has each key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    Anywhere,
    /// Each key stays in its partition.
    Fixed,
    /// Each key is where murmur2 puts it, because a savepoint's state was distributed that way.
    Hashed,
}

impl Default for Share {
    fn default() -> Self {
        Self { task: Task { number: 0, count: 1 }, partitions: u32::MAX, keys: Keys::Anywhere, is_shuffle: false }
    }
}

impl Share {
    /// Whether other tasks read the same source, perhaps in this process.
    pub(crate) fn is_one_of_many(&self) -> bool {
        self.task.count > 1
    }

    /// Whether any task reads this partition. One that was added later is left out if state depends on where keys are,
    /// since its keys have their state in other tasks.
    pub(crate) fn covers(&self, partition: u32) -> bool {
        self.keys == Keys::Anywhere || partition < self.partitions
    }

    /// Those of `partitions` that this task reads.
    pub(crate) fn among(&self, partitions: Range<i32>) -> Vec<i32> {
        let is_own = |partition: u32| partition % self.task.count == self.task.number && self.covers(partition);
        partitions.filter(|&partition| is_own(partition as u32)).collect()
    }
}
