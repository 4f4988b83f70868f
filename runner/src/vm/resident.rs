//! How much of the host's memory a process takes.

use std::fs;
use std::process::Command;

/// The resident size of the process `id`, where the system says.
pub(crate) fn resident_bytes(id: u32) -> Option<u64> {
    let kibibytes = if cfg!(target_os = "linux") {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        let line = status.lines().find_map(|it| it.strip_prefix("VmRSS:"))?;
        line.trim_end_matches("kB").to_owned()
    } else if cfg!(unix) {
        let mut ps = Command::new("ps");
        let output = ps.args(["-o", "rss=", "-p", &id.to_string()]).output();
        String::from_utf8(output.ok()?.stdout).ok()?
    } else {
        return None;
    };
    kibibytes.trim().parse::<u64>().ok()?.checked_mul(1024)
}
