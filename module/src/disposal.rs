//! Frees large parts of the index on a thread of their own, so that dropping a huge hash does not stall the server.

use std::cell::OnceCell;
use std::sync::mpsc::{self, Sender};
use std::thread;

use crate::index::{Fields, Index};

/// Up to this many bytes, some fifty pages, are freed sooner than they could be handed over.
const SMALL: usize = 16 << 10;

#[derive(Default)]
pub struct Disposal {
    thread: OnceCell<Sender<Box<dyn Send>>>,
}

impl Disposal {
    pub fn fields(&self, fields: Fields) {
        self.free(fields.allocated(), fields);
    }

    pub fn index(&self, index: Index) {
        self.free(index.allocated(), index);
    }

    fn free(&self, bytes: usize, garbage: impl Send + 'static) {
        if bytes <= SMALL {
            return;
        }
        let sender = self.thread.get_or_init(|| {
            let (sender, receiver) = mpsc::channel();
            drop(thread::Builder::new().name("lapse_free".into()).spawn(|| receiver.into_iter().for_each(drop)));
            sender
        });
        // If the thread could not start, the garbage comes back and is freed here.
        drop(sender.send(Box::new(garbage)));
    }
}
