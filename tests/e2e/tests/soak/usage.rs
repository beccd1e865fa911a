//! Measures the memory of a process and the size of its folders.

use std::fs;

use tidemill_e2e::{Job, Process};

pub const MIB: u64 = 1 << 20;

/// A figure from the process's `/proc` status, such as `VmRSS`, in bytes. `None` once the process has ended.
pub fn memory(process: &Process, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"))?;
    Some(line.trim().parse::<u64>().unwrap() << 10)
}

/// Waits for the process to end, and returns its peak memory.
pub fn peak(process: &mut Process) -> u64 {
    let mut peak = 0;
    tidemill_e2e::wait_for("the process to end", || {
        peak = memory(process, "VmHWM").unwrap_or(peak);
        !process.is_running()
    });
    peak
}

pub fn descriptors(process: &Process) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count() as u64
}

pub fn folder_bytes(job: &Job, folder: &str) -> u64 {
    job.files(folder).iter().map(|(_, bytes)| bytes).sum()
}
