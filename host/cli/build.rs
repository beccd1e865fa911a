//! Embeds the files that `tidemill new` writes, and tells the binary where RocksDB is.

#[path = "../server/embed.rs"]
mod embed;
#[path = "../rocksdb/build.rs"]
mod rocksdb;

fn main() {
    rocksdb::main();
    embed::embed(&["examples", "guest-sdk", "wit"]);
}
