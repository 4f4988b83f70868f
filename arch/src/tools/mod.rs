//! Tools that measure an x86 kernel. The first two also build on a host, where they are tested.

#[cfg(all(feature = "pmu", any(target_arch = "x86_64", not(target_os = "none"))))]
pub mod pmu;
#[cfg(all(
    feature = "profiler",
    any(target_arch = "x86_64", not(target_os = "none"))
))]
pub mod profiler;
#[cfg(all(feature = "working-set", target_arch = "x86_64", target_os = "none"))]
pub mod working_set;

#[cfg(all(runheap_working_set, not(feature = "working-set")))]
compile_error!("a build with --working-set needs the feature `working-set` of runheap-arch");
