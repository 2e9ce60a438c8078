//! Which node takes which instance, and why none does.

use cfleet_api::{Intake, Node};
use cfleet_types::{Capability, Image, Kind};

/// What an instance asks of a node.
#[derive(Debug, Clone)]
pub struct Demand {
    pub kind: Kind,
    pub image: Image,
    pub needs: Vec<Capability>,
}

/// Why a node does not take an instance. The later ones are nearer to a fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Mode,
    Image,
    Lacks(Capability),
    Unreachable,
    Closed(Intake),
    Problem,
    Full,
}

fn obstacle(node: &Node, demand: &Demand) -> Option<Obstacle> {
    let allows_image = node.image_prefixes.is_empty()
        || node.image_prefixes.iter().any(|prefix| prefix.allows(&demand.image));
    let lacking = demand.needs.iter().find(|need| !node.capabilities.contains(need));
    (!node.mode.takes(demand.kind))
        .then_some(Obstacle::Mode)
        .or((!allows_image).then_some(Obstacle::Image))
        .or(lacking.copied().map(Obstacle::Lacks))
        .or((!node.is_reachable).then_some(Obstacle::Unreachable))
        .or((node.intake != Intake::Open).then_some(Obstacle::Closed(node.intake)))
        .or(node.problem.is_some().then_some(Obstacle::Problem))
        .or((node.active_instances >= node.max_instances).then_some(Obstacle::Full))
}

/// Takes a slot on the fitting node that has the smallest share of its slots in use.
pub fn reserve<'a>(nodes: &'a mut [Node], demand: &Demand) -> Option<&'a Node> {
    let weighted =
        |node: &Node, other: &Node| i64::from(node.active_instances) * i64::from(other.max_instances);
    let fitting = nodes.iter_mut().filter(|node| obstacle(node, demand).is_none());
    let node = fitting
        .min_by(|a, b| weighted(a, b).cmp(&weighted(b, a)).then(b.max_instances.cmp(&a.max_instances)))?;
    node.active_instances += 1;
    Some(node)
}

/// Names the obstacle of the node that comes nearest to taking the instance.
pub fn explain_wait(nodes: &[Node], demand: &Demand) -> String {
    let obstacles: Option<Vec<_>> = nodes.iter().map(|node| Some((obstacle(node, demand)?, node))).collect();
    let Some(obstacles) = obstacles else { return "Waiting for its turn in the queue".to_owned() };
    let Some((nearest, node)) = obstacles.into_iter().max_by_key(|(obstacle, _)| *obstacle) else {
        return "There are no nodes yet; start an agent, or add one".to_owned();
    };
    let name = &node.name;
    match nearest {
        Obstacle::Mode => format!("No node's mode takes {}s", demand.kind),
        Obstacle::Image => {
            format!("No node allows the image {}; see the agents' `allowed_image_prefix`", demand.image)
        }
        Obstacle::Lacks(Capability::Fence) => {
            "No node can fence; a failover run needs a self-registered cfleet agent".to_owned()
        }
        Obstacle::Lacks(capability) => {
            format!("No node has the capability `{capability}`, which cfleet agents have")
        }
        Obstacle::Unreachable => format!("No node that fits is reachable, such as {name}"),
        Obstacle::Closed(intake) => format!("No node that fits takes work: {name} is {intake}"),
        Obstacle::Problem => {
            format!("No node that fits can work: {name}: {}", node.problem.as_deref().unwrap_or_default())
        }
        Obstacle::Full => "Waiting for a free slot: every node that fits is full".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, mode: &str, active: i32, max: i32) -> Node {
        serde_json::from_value(serde_json::json!({
            "id": uuid::Uuid::new_v4(), "name": name, "baseUrl": "http://n", "mode": mode, "maxInstances": max,
            "activeInstances": active, "isReachable": true, "origin": "manual", "intake": "open", "capabilities": [],
            "imagePrefixes": ["a/"], "isRotatingSecret": false, "strayContainers": [],
        }))
        .unwrap()
    }

    fn backtest(image: &str) -> Demand {
        Demand { kind: Kind::Backtest, image: image.parse().unwrap(), needs: Vec::new() }
    }

    #[test]
    fn work_goes_to_the_least_loaded_node_that_fits_until_all_are_full() {
        let mut nodes =
            [node("runs", "Run", 0, 9), node("small", "Mixed", 1, 2), node("big", "Backtest", 1, 4)];
        let chosen = std::iter::from_fn(|| Some(reserve(&mut nodes, &backtest("a/b"))?.name.to_string()));
        assert_eq!(chosen.collect::<Vec<_>>(), ["big", "big", "small", "big"]);
        assert!(explain_wait(&nodes, &backtest("a/b")).contains("full"));
        assert!(explain_wait(&nodes, &backtest("other/b")).contains("allowed_image_prefix"));
    }
}
