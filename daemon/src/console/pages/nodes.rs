use axum::response::Response;
use cfleet_api_types::{EventFilter, Intake, Node, NodeStanding, Scope};
use cfleet_runtime::http::Path;
use cfleet_types::{MIB, Mode};
use maud::{Markup, html};

use crate::console::forms::{Form, InputKind, choice, field};
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{
    Tone, ago, aside, badge, card, facts, fold, link, listed, maybe, meter, notice, table, text, timeline,
};
use crate::decide::access::NodeAccess;
use crate::service::Result;

pub async fn list(view: View) -> Response {
    let content = async {
        let page = view.service.nodes(&view.caller, view.paging()?).await?;
        let if_empty = html! { "No nodes yet. On a coordinator, " code { "sudo cfleetd invite" } " prints the line to paste on each Docker host." };
        let rows = table(
            ["Node", "Status", "Slots", "Memory?", "Heartbeat?"],
            &page.items,
            if_empty,
            |node| {
                [
                    html! { (link(format!("/nodes/{}", node.id), &node.name)) (aside(Some(listed([node.mode.as_str()].into_iter().chain(node.labels.iter().map(|label| label.as_str())))))) },
                    html! { (standing(node)) (aside(node.problem.as_ref().or(node.drain_wait_reason.as_ref()))) },
                    slots(node),
                    memory(node).unwrap_or_else(|| maybe(None::<&str>)),
                    node.last_seen_at.map_or_else(|| text("never"), ago),
                ]
            },
        );
        let fields = html! {
            (field("name", "Name", InputKind::Text).required())
            (field("baseUrl", "URL", InputKind::Text).required().example("https://10.0.0.21:7401"))
            (field("apiSecret", "Its jwt_secret", InputKind::NewPassword).required())
            (choice("mode", "Mode", Mode::ALL.iter().map(|mode| (mode, mode))).value(Some(Mode::Mixed)))
            (field("maxInstances", "Slots", InputKind::Whole).example("10"))
            (field("fingerprint", "Fingerprint", InputKind::Text).hint("Of its self-made certificate"))
        };
        let body = html! {
            (view.ready("list", Refresh::Live, html! { section.card { (rows) (view.more(page.next.as_deref())) } }).await)
            @if may_add_and_delete(&view) { (fold("Add a node by hand", false, Form::create("/api/nodes").then("/nodes/{id}").fields("Add", fields))) }
        };
        Ok(Content::new("Nodes", body))
    };
    view.page(Section::Nodes, content.await).await
}

pub async fn one(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let node = &view.service.node(&view.caller, id.parse()?).await?;
        let events = async {
            let filter = EventFilter { node_id: Some(node.id), ..Default::default() };
            Ok(card(
                "Events",
                timeline(&view.service.events(&view.caller, &filter, &view.paging()?).await?.items),
            ))
        };
        let body = html! {
            (view.ready("standing", Refresh::Live, summary(node)).await)
            (view.later("load", load(&view, node)).await)
            (view.part("events", Refresh::Live, events).await)
        };
        Ok(Content::new(format!("Node {}", node.name), body)
            .with_actions(view.ready("actions", Refresh::Live, actions(&view, node)).await))
    };
    view.page(Section::Nodes, content.await).await
}

pub fn trouble(node: &Node) -> Option<String> {
    let is_silent = !node.is_reachable && node.intake != Intake::Revoked;
    let strays = (!node.stray_containers.is_empty())
        .then(|| "It runs containers that there is no record of".to_owned());
    is_silent.then(|| "It is unreachable".to_owned()).or(node.problem.clone()).or(strays)
}

fn may_add_and_delete(view: &View) -> bool {
    view.caller.may(Scope::Admin) && view.service.node_access(&view.caller) == NodeAccess::Full
}

fn standing(node: &Node) -> Markup {
    let tone = match node.standing() {
        NodeStanding::Ready => Tone::Good,
        NodeStanding::Cordoned | NodeStanding::Draining => Tone::Warn,
        NodeStanding::Ailing | NodeStanding::Unreachable => Tone::Bad,
        NodeStanding::Drained | NodeStanding::Revoked => Tone::Plain,
    };
    badge(tone, node.standing())
}

fn slots(node: &Node) -> Markup {
    meter(
        node.active_instances,
        node.max_instances,
        format!("{} of {}", node.active_instances, node.max_instances),
    )
}

fn memory(node: &Node) -> Option<Markup> {
    node.memory_mib.map(|all| share(node.reserved_mib.into(), all.into()))
}

fn share(used_mib: i64, all_mib: i64) -> Markup {
    meter(used_mib, all_mib, format!("{:.1} of {:.1} GiB", used_mib as f64 / 1024.0, all_mib as f64 / 1024.0))
}

fn summary(node: &Node) -> Markup {
    html! {
        (notice(Tone::Bad, trouble(node)))
        section.card {
            (facts([
                ("Status", Some(standing(node))),
                ("Slots", Some(slots(node))),
                ("Memory reserved", memory(node)),
                ("Heartbeat", node.last_seen_at.map(ago)),
                ("Mode", Some(text(node.mode))),
                ("Labels", (!node.labels.is_empty()).then(|| text(listed(&node.labels)))),
                ("URL", Some(text(&node.base_url))),
                ("Agent", Some(html! { (maybe(node.agent_version.as_ref())) ", " (node.origin.as_str()) })),
            ]))
        }
    }
}

async fn load(view: &View, node: &Node) -> Result<Markup> {
    if !node.is_reachable {
        return Ok(html! {});
    }
    let (stats, mib) = (view.service.node_stats(&view.caller, node.id).await?, |bytes: u64| {
        (bytes / MIB as u64).cast_signed()
    });
    let load = facts([
        ("CPU", Some(meter(stats.cpu_percent as i64, 100, format!("{:.0}%", stats.cpu_percent)))),
        ("Memory", Some(share(mib(stats.mem_used_bytes), mib(stats.mem_total_bytes)))),
        ("Disk", Some(share(mib(stats.disk_used_bytes), mib(stats.disk_total_bytes)))),
        ("Market data", Some(text(format!("{} MiB", mib(stats.backtest_data_used_bytes))))),
    ]);
    Ok(card("Load", html! { (load) p { button type="button" data-retry { "Measure again" } } }))
}

fn actions(view: &View, node: &Node) -> Markup {
    let (route, name) = (format!("/api/nodes/{}", node.id), &node.name);
    let act = |action| Form::post(format!("{route}/{action}"));
    html! {
        @if view.caller.may(Scope::Admin) && node.intake != Intake::Revoked {
            @if node.intake == Intake::Open { (act("cordon").button("Cordon")) } @else { (act("uncordon").button("Uncordon")) }
            @if node.intake != Intake::Draining { (act("drain").confirming(format!("Drain {name}? Its runs are stopped, and then started elsewhere.")).button("Drain")) }
            (act("clean").confirming(format!("Delete the market data on {name} that is not in use?")).button("Clean data"))
        }
        @if may_add_and_delete(view) {
            (Form::new("DELETE", &route).then("/nodes").confirming(format!("Delete {name}? If its agent has the join token, it registers anew.")).button("Delete"))
        }
    }
}
