//! The deadlines of one hash.

use super::page::{Name, Page};
use super::table::Table;
use super::{Backlog, Millis};

/// The most fields that share a single page, with no table around it.
const FEW: usize = 24;

#[derive(Clone)]
pub struct Fields(Layout);

#[derive(Clone)]
enum Layout {
    Few(Page),
    Many(Box<Many>),
}

#[derive(Clone, Default)]
struct Many {
    table: Table<()>,
    /// No deadline is later than this.
    latest: Millis,
    /// The most fields held since [`Fields::became_sparse`] last held.
    peak: usize,
}

impl Many {
    fn insert(&mut self, name: Name, deadline: Millis) {
        self.table.insert(name, deadline, ());
        self.latest = self.latest.max(deadline);
        self.peak = self.peak.max(self.table.len());
    }
}

/// What an update did to a field's deadline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Update {
    pub old: Option<Millis>,
    pub new: Option<Millis>,
}

impl Default for Fields {
    fn default() -> Self {
        Self(Layout::Few(Page::default()))
    }
}

impl Fields {
    /// How many are worth passing to [`Self::prefetch_each`] at once.
    pub const FETCHED_TOGETHER: usize = 8;

    pub fn len(&self) -> usize {
        match &self.0 {
            Layout::Few(page) => page.len(),
            Layout::Many(many) => many.table.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn allocated(&self) -> usize {
        match &self.0 {
            Layout::Few(page) => page.allocated(),
            Layout::Many(many) => size_of::<Many>() + many.table.allocated(),
        }
    }

    /// No deadline is earlier than this.
    pub fn earliest(&self) -> Millis {
        match &self.0 {
            Layout::Few(page) => page.earliest(),
            Layout::Many(many) => many.table.earliest(),
        }
    }

    /// Exact, since it tightens the bounds that suggest otherwise.
    pub fn any_due(&mut self, now: Millis) -> bool {
        match &mut self.0 {
            Layout::Few(page) => page.earliest() < now,
            Layout::Many(many) => many.table.first_due(now).is_some(),
        }
    }

    /// True only if every field is due. It may be false for a while after the latest deadline was removed.
    pub fn all_due(&self, now: Millis) -> bool {
        match &self.0 {
            Layout::Few(page) => page.iter().all(|(_, deadline)| deadline < now),
            Layout::Many(many) => many.latest < now,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Millis)> {
        let (page, buckets) = match &self.0 {
            Layout::Few(page) => (Some(page), &[][..]),
            Layout::Many(many) => (None, many.table.buckets()),
        };
        let fetching_ahead = buckets.iter().enumerate().map(|(number, bucket)| {
            buckets.get(number + 2).inspect(|later| later.page.prefetch());
            &bucket.page
        });
        page.into_iter().chain(fetching_ahead).flat_map(Page::iter)
    }

    pub fn get<'a>(&self, field: impl Into<Name<'a>>) -> Option<Millis> {
        let name = field.into();
        let page = self.page_of(name);
        page.find(name).map(|entry| page.deadline(entry))
    }

    /// Starts to fetch what a search for `field` will read.
    pub fn prefetch(&self, field: Name) {
        self.page_of(field).prefetch();
    }

    /// Starts to fetch what searches for a few fields will read, so that their cache misses overlap.
    pub fn prefetch_each<T: AsRef<[u8]>>(&self, fields: &[&T]) {
        if let (Layout::Many(many), 2..) = (&self.0, fields.len()) {
            fields.iter().for_each(|&field| many.table.prefetch_bucket(field.into()));
            fields.iter().for_each(|&field| self.prefetch(field.into()));
        }
    }

    pub fn is_due(&self, field: &[u8], now: Millis) -> bool {
        self.get(field).is_some_and(|deadline| deadline < now)
    }

    /// Gives `field` the deadline that `decide` makes of its present one, with a single search.
    pub fn update<'a>(
        &mut self,
        field: impl Into<Name<'a>>,
        decide: impl FnOnce(Option<Millis>) -> Option<Millis>,
    ) -> Update {
        let name = field.into();
        let (old, new);
        match &mut self.0 {
            Layout::Few(page) => {
                let entry = page.find(name);
                old = entry.map(|entry| page.deadline(entry));
                new = decide(old);
                match (entry, new) {
                    (Some(entry), Some(deadline)) => page.set_deadline(entry, deadline),
                    (Some(entry), None) => page.remove(entry),
                    (None, Some(deadline)) => page.push(name, deadline),
                    (None, None) => {}
                }
            }
            Layout::Many(many) => {
                let place = many.table.find(name);
                old = place.map(|place| many.table.deadline(place));
                new = decide(old);
                match (place, new) {
                    (Some(place), Some(deadline)) => {
                        many.table.set_deadline(place, deadline);
                        many.latest = many.latest.max(deadline);
                    }
                    (Some(place), None) => many.table.remove(place),
                    (None, Some(deadline)) => many.insert(name, deadline),
                    (None, None) => {}
                }
            }
        }
        if old.is_some() != new.is_some() {
            self.choose_layout();
        }
        Update { old, new }
    }

    /// Removes the due fields of up to `pages` pages, and passes them to `take`. The earliest go first, unless all are due.
    pub fn take_due(&mut self, now: Millis, pages: usize, mut take: impl FnMut(&[u8])) {
        match &mut self.0 {
            Layout::Few(page) => drop(page.take_due(now, &mut take)),
            Layout::Many(many) if many.latest < now => many.table.take_last_pages(pages, &mut take),
            Layout::Many(many) => drop((0..pages).all(|_| many.table.take_due_page(now, &mut take))),
        }
        self.choose_layout();
    }

    /// Whether a hash that held these fields and is now down to `len` has just become small enough for the server to
    /// start shrinking its table, which it does below a tenth of a power of two.
    pub fn became_sparse(&mut self, len: usize) -> bool {
        let Layout::Many(many) = &mut self.0 else { return false };
        let sparse = len * 10 < many.peak.next_power_of_two();
        if sparse {
            many.peak = len;
        }
        sparse
    }

    /// The due fields, estimated from about `pages` pages if more than that hold any.
    pub(super) fn backlog(&self, now: Millis, pages: usize) -> Backlog {
        let of_page = |page: &Page| -> Backlog {
            page.iter().filter(|&(_, deadline)| deadline < now).map(|(_, due)| Backlog::one(now - due)).sum()
        };
        match &self.0 {
            Layout::Few(page) => of_page(page),
            Layout::Many(many) => {
                let (sample, weight) = many.table.sample_due(now, pages);
                let found: Backlog = sample.iter().map(|bucket| of_page(&bucket.page)).sum();
                let fields = if many.latest < now { self.len() } else { self.len().min(found.fields * weight) };
                Backlog { fields, ..found }
            }
        }
    }

    fn page_of(&self, name: Name) -> &Page {
        match &self.0 {
            Layout::Few(page) => page,
            Layout::Many(many) => &many.table.bucket_of(name).page,
        }
    }

    fn choose_layout(&mut self) {
        match &self.0 {
            Layout::Few(page) if page.len() > FEW => {
                let mut many = Box::<Many>::default();
                page.iter().for_each(|(field, deadline)| many.insert(Name::new(field), deadline));
                self.0 = Layout::Many(many);
            }
            Layout::Many(many) if many.table.buckets().len() == 1 => {
                self.0 = Layout::Few(many.table.buckets()[0].page.clone());
            }
            _ => {}
        }
    }
}
