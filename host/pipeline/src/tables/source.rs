//! A `[sources.NAME]` table, with a key for each source connector in the list.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemill_connectors::connector::{Capabilities, Extent, FormatName, FromPath, Mistake, SourceConfig};
use tidemill_core::plan::{TimePlan, TimeUnit};
use toml::Spanned;

use super::{Schema, only_config};
use crate::connectors::source_connectors;
use crate::values::{Charset, Delay, Separator, Span, Zone};

macro_rules! define_source_table {
    (
        tables { $($(#[$($doc:tt)*])* $key:ident: $module:ident::$table:ident,)* }
        paths { $($path_module:ident::$path:ident,)* }
    ) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct SourceTable {
            /// A file, a glob, an object-store URL, or "-" for standard input.
            #[schemars(with = "Option<String>")]
            pub path: Option<Spanned<String>>,
            $(
                $(#[$($doc)*])*
                pub $key: Option<tidemill_connectors::$module::$table>,
            )*
            pub time: Option<TimeTable>,
            /// By default, what each file's extension says, or else JSON.
            pub format: Option<FormatName>,
            /// For queries: the types of some or all columns. The rest are inferred from the start of the input.
            #[serde(default)]
            pub schema: Schema,
            /// Keep reading as files grow, rotate and appear.
            #[serde(default)]
            pub follow: bool,
            /// A lookup table: read up to its present end before any other source.
            #[serde(default)]
            pub preload: bool,
            /// Go on, with a warning, when input has gone from under a saved position.
            #[serde(default)]
            pub skip_lost: bool,
            /// For files that are not UTF-8, such as "windows-1252" or "utf-16".
            pub encoding: Option<Charset>,
            /// For text: a regular expression whose named groups become fields.
            pub pattern: Option<String>,
            /// For text: a line that does not match `pattern` continues the record before it, as in a stack trace.
            #[serde(default)]
            pub multiline: bool,
            /// For JSON: the path of the array whose elements are the records, such as "Records".
            pub records: Option<String>,
            /// For CSV: cells that mean "no value", beside the empty cell.
            pub null: Option<Vec<String>>,
            /// For CSV: by default, the header's comma, semicolon, tab or bar.
            pub separator: Option<Separator>,
            /// For CSV: the header's line, counted from 1. By default it is looked for.
            pub header_line: Option<std::num::NonZeroUsize>,
            /// For CSV: the columns' names, for a file that has no header.
            pub header: Option<Vec<String>>,
            /// For CSV: whether a cell may be quoted. With false, a quote is plain text.
            pub quoting: Option<bool>,
            /// For CSV: the decimal mark. With ",", both 12,50 and 1.250 are read as numbers.
            pub decimal: Option<DecimalMark>,
        }

        impl SourceTable {
            /// The settings of each connector that the table names. A valid table names exactly one.
            pub fn configs(&self) -> Vec<Box<dyn SourceConfig>> {
                let mut configs = Vec::from_iter(self.path.as_ref().and_then(|path| source_for_path(path.get_ref())));
                $(if let Some(table) = &self.$key {
                    configs.push(Box::new(table.clone()));
                })*
                configs
            }
        }

        fn source_for_path(path: &str) -> Option<Box<dyn SourceConfig>> {
            $(if let Some(config) = tidemill_connectors::$path_module::$path::recognise(path) {
                return Some(Box::new(config));
            })*
            None
        }

        const NAME_ONE: &str = concat!("give it either a `path`", $(" or a `", stringify!($key), "` table"),*);
    };
}

source_connectors!(define_source_table);

impl SourceTable {
    pub fn config(&self) -> Result<Box<dyn SourceConfig>, Mistake> {
        only_config(self.configs(), NAME_ONE)
    }

    /// Whether the table's connector has a capability. The table need not have been checked.
    pub fn has(&self, capability: impl Fn(Capabilities) -> bool) -> bool {
        self.configs().iter().any(|config| capability(config.capabilities()))
    }

    /// Whether `time` only holds the watermark until the end of input, and names no field.
    pub fn is_unordered_without_time(&self) -> bool {
        self.is_unordered() && self.time.as_ref().is_some_and(|time| time.field.is_none())
    }

    pub fn is_unordered(&self) -> bool {
        self.time.as_ref().and_then(|time| time.max_delay).is_some_and(|delay| delay.0 == TimePlan::DELAY_ALL)
    }

    pub fn is_endless(&self) -> bool {
        self.follow || self.has(|source| source.extent == Extent::Endless)
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub enum DecimalMark {
    #[serde(rename = ",")]
    Comma,
    #[serde(rename = ".")]
    Point,
}

impl From<DecimalMark> for char {
    fn from(mark: DecimalMark) -> Self {
        match mark {
            DecimalMark::Comma => ',',
            DecimalMark::Point => '.',
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { field = "ts", max_delay = "5s" }"#)]
pub struct TimeTable {
    /// A dotted path. For Kafka it may be left out, which gives the message's own time. A file that only
    /// queries read needs none with `max_delay = "all"`.
    pub field: Option<String>,
    /// A strftime pattern.
    pub format: Option<String>,
    /// For times that name none. Default: UTC.
    pub zone: Option<Zone>,
    /// What a number counts.
    #[schemars(with = "Option<String>", extend("enum" = ["s", "ms", "us", "ns", "seconds", "milliseconds", "microseconds", "nanoseconds"]))]
    pub unit: Option<TimeUnit>,
    /// How far out of order records may be, or "all" for a finite file in any order.
    pub max_delay: Option<Delay>,
    /// When a partition with nothing to read stops holding the watermark back. Default: "1m".
    pub idle_after: Option<Span>,
    /// A record further past the wall clock is a dead letter. Default: "1d".
    pub max_ahead: Option<Span>,
    /// While all input is idle, the watermark follows the wall clock less `max_delay`.
    #[serde(default)]
    pub follow_clock: bool,
    /// In place of all else: each record's time is meant to be the moment that it is read.
    #[serde(default)]
    pub wall_clock: bool,
}
