//! The chunks other than the `init` one, by address.
//!
//! This is a treap whose nodes lie in the chunks themselves. Larger chunks rank higher, so the one
//! that holds most of the blocks is found at once; chunks of like size rank by a hash of their
//! address, so thousands of them are found in logarithmic time.
//!
//! # Invariants
//! - **Ordered**: lower chunks are to the left, higher ones to the right, and none overlap.

use super::{Chunk, Header};
use crate::base::*;

/// A chunk's place in the tree. It lies just below the chunk's header.
#[repr(C)]
pub(super) struct Node {
    start: *mut u8,
    left: *mut Node,
    right: *mut Node,
}

/// Bytes from a node up to its chunk's maps.
const NODE_TO_MAP: usize = size_of::<Node>() + size_of::<Header>();

/// The chunk that `node` lies in.
///
/// # Safety
/// `node` must be in a tree.
#[inline]
unsafe fn chunk_of(node: *mut Node) -> Chunk {
    Chunk {
        // SAFETY: a node in a tree was written by `insert`, in a chunk that is *Owned*.
        start: unsafe { (*node).start },
        map: node.wrapping_byte_add(NODE_TO_MAP).cast(),
    }
}

fn rank(chunk: Chunk) -> (u32, usize) {
    let golden = (0x9e37_79b9_7f4a_7c15_u64 >> (64 - usize::BITS)) as usize;
    let hash = chunk.start.addr().wrapping_mul(golden);
    (!chunk.map_offset().leading_zeros(), hash)
}

pub(super) struct Tree {
    root: *mut Node,
}

impl Tree {
    pub(super) const EMPTY: Self = Self {
        root: ptr::null_mut(),
    };

    /// The chunk that covers `addr`.
    #[inline]
    pub(super) fn find(&self, addr: usize) -> Option<Chunk> {
        let mut node = self.root;
        while !node.is_null() {
            // SAFETY: `node` came from a link of this tree.
            let (chunk, links) = unsafe { (chunk_of(node), &*node) };
            if chunk.covers(addr) {
                return Some(chunk);
            }
            node = if addr < node.addr() {
                links.left
            } else {
                links.right
            };
        }
        None
    }

    /// The chunks that start nearest to `addr`: at or below it, and above it.
    pub(super) fn around(&self, addr: usize) -> (Option<Chunk>, Option<Chunk>) {
        let (mut below, mut above) = (None, None);
        let mut node = self.root;
        while !node.is_null() {
            // SAFETY: `node` came from a link of this tree.
            let (chunk, links) = unsafe { (chunk_of(node), &*node) };
            if chunk.start.addr() <= addr {
                (below, node) = (Some(chunk), links.right);
            } else {
                (above, node) = (Some(chunk), links.left);
            }
        }
        (below, above)
    }

    /// # Safety
    /// `chunk` must have room for a node, and overlap no chunk of the tree.
    pub(super) unsafe fn insert(&mut self, chunk: Chunk) {
        let new = chunk.map.wrapping_byte_sub(NODE_TO_MAP).cast::<Node>();
        // SAFETY: `new` is the room that the caller promised, and every other node comes from a
        // link of this tree. Splitting by address keeps *Ordered*.
        unsafe {
            let mut link = &raw mut self.root;
            while !(*link).is_null() && rank(chunk_of(*link)) > rank(chunk) {
                link = Self::toward(*link, new);
            }
            let mut rest = link.replace(new);
            (&raw mut (*new).start).write(chunk.start);
            let (mut lower, mut higher) = (&raw mut (*new).left, &raw mut (*new).right);
            while !rest.is_null() {
                let side = if rest < new { &mut lower } else { &mut higher };
                side.write(rest);
                *side = Self::toward(rest, new);
                rest = **side;
            }
            lower.write(ptr::null_mut());
            higher.write(ptr::null_mut());
        }
    }

    /// # Safety
    /// `chunk` must be in the tree.
    pub(super) unsafe fn remove(&mut self, chunk: Chunk) {
        let old = chunk.map.wrapping_byte_sub(NODE_TO_MAP).cast::<Node>();
        // SAFETY: by *Ordered* the descent meets `old` before a null link, and every node comes
        // from a link of this tree. All of `lower` lies below all of `higher`, so zipping the two
        // keeps *Ordered*.
        unsafe {
            let mut link = &raw mut self.root;
            while *link != old {
                link = Self::toward(*link, old);
            }
            let (mut lower, mut higher) = ((*old).left, (*old).right);
            while !lower.is_null() && !higher.is_null() {
                let lower_wins = rank(chunk_of(lower)) > rank(chunk_of(higher));
                let side = if lower_wins { &mut lower } else { &mut higher };
                *link = *side;
                link = Self::toward(*side, old);
                *side = *link;
            }
            *link = if lower.is_null() { higher } else { lower };
        }
    }

    /// The link of `node` on the side where `target` lies.
    ///
    /// # Safety
    /// `node` must be in a tree.
    unsafe fn toward(node: *mut Node, target: *mut Node) -> *mut *mut Node {
        // SAFETY: the caller promised a valid node.
        unsafe {
            if target < node {
                &raw mut (*node).left
            } else {
                &raw mut (*node).right
            }
        }
    }
}
