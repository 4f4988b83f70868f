//! The PMU drivers and the profiler, on software models of the hardware.

mod counting;
mod heap;
mod lifecycle;
mod profiler;
mod sampling;
mod soft;
mod stacks;
mod throttling;
mod vectors;
