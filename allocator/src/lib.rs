//! A chunk and run allocator for kernels and firmware.

#![no_std]
