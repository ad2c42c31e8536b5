//! Counts what crosses each link in calm runs among peers, from a few machines to hundreds.

use shoal_protocol::{Step, Summation, Topology};

use super::{
    mesh::Reach,
    script::Script,
    world::{Host, World},
};

const STEPS: u64 = 4;

struct Load {
    /// What the busiest machine sends or receives in the last step, as a multiple of the gradient.
    busiest_link: f64,
    /// What the server receives in that step, in the same unit.
    server: f64,
    /// The engine's messages in that step, in both directions.
    messages: usize,
}

fn load(hosts: &[Host], shards: u32, blocks: usize) -> Load {
    let mut script = Script {
        blocks,
        passes: 1,
        topology: Topology::Peers,
        last_step: Step(STEPS),
        ..Script::plain(STEPS)
    };
    script.config.summation = Summation { shards, along_tree: true };
    script.config.min_workers = hosts.len() as u32;
    script.config.max_workers = hosts.len() as u32;
    let mut world = World::calm(script, hosts);
    world.run_until(|world| world.engine.position().step == Step(STEPS - 1));
    world.mesh.traffic.clear();
    let (messages, server_blocks) = (world.messages, world.server_blocks);
    world.run_until(|world| world.engine.position().step == Step(STEPS));
    let busiest = world.mesh.traffic.values().flatten().copied().max().unwrap_or_default();
    Load {
        busiest_link: busiest as f64 / blocks as f64,
        server: (world.server_blocks - server_blocks) as f64 / blocks as f64,
        messages: world.messages - messages,
    }
}

/// The workers join in turns from each machine, so that their ids are not in the machines' order.
fn machines(count: u32, workers_each: u32) -> Vec<Host> {
    (0..count * workers_each).map(|worker| Host { machine: 1 + worker % count, reach: Reach::Open }).collect()
}

/// The benchmark `hosts` reads what this prints.
#[test]
fn a_link_carries_under_twice_the_gradient_however_many_machines_there_are() {
    for count in [2, 4, 8, 64, 256] {
        let Load { busiest_link, server, messages } = load(&machines(count, 1), count, count as usize);
        println!(
            "{count} machines: the busiest link carries {busiest_link} gradients, and the engine has {messages} messages"
        );
        assert_eq!((busiest_link, server), (2.0 - 2.0 / f64::from(count), 0.0));
        assert!(messages <= 12 * count as usize);
    }
}

#[test]
fn the_workers_of_a_machine_send_one_piece_between_them_even_if_the_shards_do_not_divide_evenly() {
    for (count, workers_each, shards) in [(4, 4, 16), (2, 3, 8), (3, 1, 8), (3, 2, 24), (7, 1, 20)] {
        let Load { busiest_link, server, .. } = load(&machines(count, workers_each), shards, 336);
        assert!(
            busiest_link <= 2.01 - 2.0 / f64::from(count) && server == 0.0,
            "{count} machines: {busiest_link}"
        );
    }
}

#[test]
fn workers_behind_nat_need_no_server_and_one_that_reaches_nobody_sends_its_own_blocks_there() {
    let mut hosts = machines(5, 1);
    hosts[1].reach = Reach::BehindNat;
    hosts[3].reach = Reach::BehindNat;
    let Load { busiest_link, server, .. } = load(&hosts, 5, 60);
    assert_eq!((busiest_link, server), (2.0, 0.0));
    hosts[1].reach = Reach::ServerOnly;
    assert_eq!(load(&hosts, 5, 60).server, 2.0);
}
