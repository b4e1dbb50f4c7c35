//! A time for each of a table's pages, and which of them is the earliest.

use std::iter;
use std::ops::Range;

use super::{Millis, NEVER, push_frugally, trim};

const FANOUT: usize = 4;

#[derive(Clone, Copy)]
struct Node {
    own: Millis,
    /// The earliest of this node and all below it.
    subtree: Millis,
}

/// An implicit tree in which page `i` is node `i`. Unlike a heap it never moves a page, and growing is a push.
#[derive(Clone)]
pub struct Bounds {
    nodes: Vec<Node>,
    /// The root's, which every write asks for: here it costs no cache miss.
    earliest: Millis,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { nodes: Vec::new(), earliest: NEVER }
    }
}

impl Bounds {
    pub fn allocated(&self) -> usize {
        self.nodes.capacity() * size_of::<Node>()
    }

    pub fn earliest(&self) -> Millis {
        self.earliest
    }

    /// The page with the earliest time, if that is before `now`. Of equals it takes a deep one, so that a table
    /// tends to empty from the end, where it shrinks.
    pub fn first_before(&self, now: Millis) -> Option<usize> {
        let earliest = self.earliest();
        let deeper = |&page: &usize| self.children(page).rev().find(|&child| self.nodes[child].subtree == earliest);
        iter::successors((earliest < now).then_some(0), deeper).last()
    }

    /// Every page whose time is before `now`.
    pub fn all_before(&self, now: Millis) -> Vec<usize> {
        let mut pages = Vec::from_iter((self.earliest() < now).then_some(0));
        let mut visited = 0;
        while let Some(&page) = pages.get(visited) {
            pages.extend(self.children(page).filter(|&child| self.nodes[child].subtree < now));
            visited += 1;
        }
        pages.retain(|&page| self.nodes[page].own < now);
        pages
    }

    pub fn lower(&mut self, page: usize, time: Millis) {
        if time < self.nodes[page].own {
            self.set(page, time);
        }
    }

    pub fn set(&mut self, page: usize, time: Millis) {
        self.nodes[page].own = time;
        for node in iter::successors(Some(page), |node| Some(node.checked_sub(1)? / FANOUT)) {
            let subtree =
                self.nodes[self.children(node)].iter().fold(self.nodes[node].own, |min, n| min.min(n.subtree));
            if subtree == self.nodes[node].subtree {
                return;
            }
            self.nodes[node].subtree = subtree;
        }
        self.earliest = self.nodes[0].subtree;
    }

    pub fn push(&mut self, time: Millis) {
        push_frugally(&mut self.nodes, Node { own: NEVER, subtree: NEVER });
        self.set(self.nodes.len() - 1, time);
    }

    pub fn pop(&mut self) {
        self.set(self.nodes.len() - 1, NEVER);
        self.nodes.pop();
        trim(&mut self.nodes);
    }

    fn children(&self, page: usize) -> Range<usize> {
        let first = page * FANOUT + 1;
        first.min(self.nodes.len())..(first + FANOUT).min(self.nodes.len())
    }
}
