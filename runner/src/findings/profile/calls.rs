//! Stacks of addresses, as stacks of functions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::base::console::inert;
use crate::wire::Site;

/// The samples of each stack, by its CPU and its addresses, innermost first.
pub(super) type Stacks = BTreeMap<(u32, Vec<u64>), u64>;

/// One function at one address.
pub(super) struct Line {
    /// An index into `Calls::functions`.
    pub(super) function: usize,
    /// The file and line.
    pub(super) location: Option<(String, u32)>,
}

pub(super) struct Calls {
    /// Each name once, on one line and with no control characters.
    pub(super) functions: Vec<String>,
    /// For each address, its function and then each that it was inlined into. Never empty.
    pub(super) lines: BTreeMap<u64, Vec<Line>>,
    pub(super) stacks: Stacks,
}

/// A function's share of the samples.
pub(super) struct Share<'a> {
    pub(super) function: &'a str,
    /// Samples in its own code, which includes what was inlined into it.
    pub(super) own: u64,
    /// Samples with it anywhere on the stack.
    pub(super) total: u64,
}

impl Calls {
    pub(super) fn new(stacks: Stacks, resolve: impl Fn(u64) -> Vec<Site>) -> Self {
        let (mut functions, mut indices) = (Vec::new(), HashMap::new());
        let mut line = |name: &str, location| {
            let name = inert(name).replace(['\n', '\t', '\u{fffe}', '\u{ffff}'], " ");
            let function = *indices.entry(name).or_insert_with_key(|name| {
                functions.push(name.clone());
                functions.len() - 1
            });
            Line { function, location }
        };

        let mut lines = BTreeMap::new();
        for &address in stacks.keys().flat_map(|(_, addresses)| addresses) {
            lines.entry(address).or_insert_with(|| {
                let sites = resolve(address);
                if sites.is_empty() {
                    return vec![line(&format!("[{address:#x}]"), None)];
                }
                let sites = sites.into_iter();
                sites.map(|at| line(&at.function, at.location)).collect()
            });
        }
        Self {
            functions,
            lines,
            stacks,
        }
    }

    pub(super) fn samples(&self) -> u64 {
        self.stacks.values().sum()
    }

    /// The samples of each stack of functions, outermost first, with all CPUs together.
    pub(super) fn by_functions(&self) -> BTreeMap<Vec<usize>, u64> {
        let mut merged = BTreeMap::new();
        for ((_, addresses), samples) in &self.stacks {
            let lines = addresses.iter().flat_map(|address| &self.lines[address]);
            let functions = lines.rev().map(|line| line.function).collect();
            *merged.entry(functions).or_default() += samples;
        }
        merged
    }

    /// The functions that have samples of their own, those with most first.
    ///
    /// An inlined function counts for the one that holds it, or the list would be all `ptr::read`.
    pub(super) fn shares(&self) -> Vec<Share<'_>> {
        let mut shares: Vec<_> = (self.functions.iter())
            .map(|function| Share {
                function,
                own: 0,
                total: 0,
            })
            .collect();
        for ((_, addresses), samples) in &self.stacks {
            if let Some(holder) = self.lines[&addresses[0]].last() {
                shares[holder.function].own += samples;
            }
            let lines = addresses.iter().flat_map(|address| &self.lines[address]);
            for function in lines.map(|line| line.function).collect::<BTreeSet<_>>() {
                shares[function].total += samples;
            }
        }
        shares.retain(|share| share.own > 0);
        shares.sort_by_key(|share| (Reverse(share.own), share.function));
        shares
    }
}
