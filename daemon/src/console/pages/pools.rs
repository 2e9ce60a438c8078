//! The cards about pools and join tokens, on the page of nodes.

use cfleet_api_types::{JoinToken, Pool, Scope};
use cfleet_types::Mode;
use chrono::Utc;
use maud::{Markup, html};

use super::ALL;
use crate::console::chart::{Curve, curves};
use crate::console::forms::{Choice, Form, InputKind, choice, field};
use crate::console::view::View;
use crate::console::widgets::{
    Column, Initially, Tone, card, collapsible, facts, notice, or_dash, table, text, time,
};
use crate::service::Result;

pub async fn cards(view: &View) -> Result<Markup> {
    Ok(html! { @for pool in view.service.pools(&view.caller).await?.items { (pool_card(&pool)) } })
}

fn pool_card(pool: &Pool) -> Markup {
    let changes = pool.changes.iter().rev().map(|change| (change.at, change.size.into()));
    let sizes = Curve::of_counts("Machines", changes.chain([(Utc::now(), pool.size.into())]));
    let columns = [Column::text("Change"), Column::number("Size"), Column::text("Time").hidden_on_phones()];
    let history = table(columns, &pool.changes, "It has not been needed yet.", |change| {
        [text(&change.reason), text(change.size), time(change.at)]
    });
    card(
        &format!("Pool {}", pool.name),
        html! {
            (notice(Tone::Bad, pool.problem.as_ref()))
            (facts([
                ("Machines", Some(text(format!("{}, of which {} have joined", pool.size, pool.joined)))),
                ("Wanted", Some(text(pool.wanted))),
                ("Limits", Some(text(format!("{} to {}", pool.min_nodes, pool.max_nodes)))),
                ("Node-hours today", Some(text(format!("{} of {}", pool.node_hours_today, pool.max_node_hours_a_day)))),
                ("Provider", Some(text(pool.provider))),
            ]))
            @if !pool.changes.is_empty() { (curves(&[sizes])) }
            div.limited { (history) }
        },
    )
}

pub async fn join_tokens(view: &View) -> Result<Markup> {
    let tokens = view.service.join_tokens(&view.caller, ALL).await?.items;
    let row = |token: &JoinToken| {
        let revoke = Form::delete(format!("/api/join-tokens/{}", token.id))
            .confirming(format!("Revoke {}? The nodes that have joined with it stay.", token.name));
        [
            text(&token.name),
            or_dash(token.limits_in_words()),
            text(token.uses_in_words()),
            token.expires_at.map_or_else(|| text("never"), time),
            html! { @if view.caller.may(Scope::Admin) { (revoke.button("Revoke")) } },
        ]
    };
    let columns = [
        Column::text("Token"),
        Column::text("Its nodes have"),
        Column::number("Uses"),
        Column::text("Expires").hidden_on_phones(),
        Column::BUTTONS,
    ];
    Ok(html! { @if !tokens.is_empty() { (card("Join tokens", table(columns, &tokens, "", row))) } })
}

pub fn new_join_token(view: &View) -> Markup {
    let pools = view.service.settings().pools.iter().map(|pool| Choice::plain(&pool.name));
    let modes = Mode::ALL.iter().map(Choice::plain);
    let fields = html! {
        (field("name", "Name", InputKind::Text).required())
        (field("expiresIn", "Expires in", InputKind::Text).example("1d").hint("Empty means never"))
        (field("maxUses", "Most nodes", InputKind::Integer).hint("Empty means no limit"))
        (choice("pool", "Pool", [Choice::new("", "none")].into_iter().chain(pools)))
        (choice("mode", "Mode", [Choice::new("", "as the agent says")].into_iter().chain(modes)))
        (field("labels", "Labels", InputKind::List).hint("Empty means as the agent or the pool says"))
    };
    let form = Form::post("/api/join-tokens").revealing("token").fields("Make", fields);
    collapsible("Make a join token", Initially::Closed, form)
}
