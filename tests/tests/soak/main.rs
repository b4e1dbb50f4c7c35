//! Clients write through two proxies while proxies and servers fail, and every reply is checked against a model.
//!
//! `scripts/soak` runs it. The seed fixes the faults and each client's choices, though not how they interleave.

mod advertiser;
mod connection;
mod convergence;
mod faults;
mod keyspace;
mod memory;
mod model;
mod rig;
mod tally;
mod writer;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use lapse_tests::{Flavor, eventually};

use faults::Fault;
use keyspace::Family;
use memory::Footprint;
use rig::Rig;
use writer::Writer;

const WRITERS: usize = 4;

#[test]
#[ignore = "takes minutes: run scripts/soak"]
fn soak() {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().expect(name));
    let length = Duration::from_secs(setting("LAPSE_SOAK_SECONDS", 60));
    let mut random = Rng::with_seed(setting("LAPSE_SOAK_SEED", 1));

    // Their own commands treat a due field as alive until it is reaped, which the model does not allow.
    assert!(!Flavor::under_test().has_native_field_ttls(), "the soak is for servers without field TTLs of their own");
    let mut rig = Rig::start();
    let ports = rig.proxy_ports();
    let mut writers: Vec<_> = (0..WRITERS).map(|id| Writer::new(id, ports, random.fork())).collect();
    let stop = Stop::default();
    thread::scope(|scope| {
        for writer in &mut writers {
            scope.spawn(|| stop.repeat(|| writer.write_batch()));
        }
        scope.spawn(|| {
            let mut advertiser = advertiser::Advertiser::new(ports);
            stop.repeat(|| advertiser.run_campaign());
        });
        let _stop_the_clients = stop.on_drop();

        inflict(&Fault::ALL, length * 2 / 3, &mut rig, &mut random, &stop);
        // A restart would hide a leak, so the last third kills nothing.
        let gentle: Vec<_> = Fault::ALL.into_iter().filter(|fault| !fault.kills()).collect();
        let before = Footprint::of(&rig);
        inflict(&gentle, length / 3, &mut rig, &mut random, &stop);
        Footprint::of(&rig).assert_flat_since(&before);
    });

    await_expiry_of_ruled_keys(&rig);
    writers.iter_mut().for_each(Writer::check_every_field);
    convergence::check(&rig);
    memory::assert_index_empties(&rig);
    tally::print();
}

/// Deals the faults in shuffled rounds until the time is up, and each of them at least once.
fn inflict(faults: &[Fault], length: Duration, rig: &mut Rig, random: &mut Rng, stop: &Stop) {
    let began = Instant::now();
    let mut round = faults.to_vec();
    for dealt in 0.. {
        if stop.is_set() || dealt >= faults.len() && began.elapsed() > length {
            break;
        }
        if dealt % faults.len() == 0 {
            random.shuffle(&mut round);
        }
        round[dealt % faults.len()].inflict(rig, random);
        rig.await_recovery();
        thread::sleep(Duration::from_millis(random.u64(200..1500)));
        convergence::check(rig);
    }
}

/// KEYS reads no field, so it is the timer that must remove them.
fn await_expiry_of_ruled_keys(rig: &Rig) {
    for server in [rig.primary(), rig.replica()] {
        let mut client = server.client();
        for family in Family::ALL.into_iter().filter(|family| family.rule().is_some()) {
            eventually(&format!("every {family:?} key has expired"), || {
                client.must(format!("KEYS {}:*", family.prefix())).items().is_empty()
            });
        }
    }
}

/// Set when the time is up or any thread fails.
#[derive(Default)]
struct Stop(AtomicBool);

struct SetOnDrop<'a>(&'a Stop);

impl Stop {
    fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn on_drop(&self) -> SetOnDrop<'_> {
        SetOnDrop(self)
    }

    fn repeat(&self, mut step: impl FnMut()) {
        let _stop_the_others = self.on_drop();
        while !self.is_set() {
            step();
        }
    }
}

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}
