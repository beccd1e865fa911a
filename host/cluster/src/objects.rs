//! Reads and encodes the JSON objects that hosts share, and tells the time by which those objects expire.

use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemill_core::{Error, Result};
use tidemill_storage::{Content, Store};

pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub fn encode(value: &impl Serialize) -> bytes::Bytes {
    serde_json::to_vec(value).expect("it is plain data").into()
}

/// Returns `None` if the object does not exist, as when it was deleted after it was listed.
pub fn read<T: DeserializeOwned>(store: &Store, path: &str) -> Result<Option<T>> {
    let decode =
        |bytes: bytes::Bytes| serde_json::from_slice(&bytes).map_err(|error| Error::damaged(store.place(path), error));
    store.get_unchecked(path)?.map(decode).transpose()
}

/// Reads every object in a folder, and returns each with its path.
pub fn read_all<T: DeserializeOwned + Send>(store: &Store, folder: &str) -> Result<Vec<(String, T)>> {
    let read = |path: String| Ok(read(store, &path)?.map(|value| (path, value)));
    store.list(folder)?.into_par_iter().map(read).filter_map(Result::transpose).collect()
}

/// Writes each value to its path, many at once.
pub fn write_all<T: Serialize>(store: &Store, values: impl Iterator<Item = (String, T)>) -> Result<()> {
    let uploads: Vec<_> = values.map(|(path, value)| (path, Content::Memory(encode(&value).into()))).collect();
    store.put_all(&uploads).map(drop)
}
