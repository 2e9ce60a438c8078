//! The console's pages about money, with 10 bots and 20 followers, in a real Chromium.

use cfleet_tests::copy::{beta_rules, gamma_rules};
use cfleet_tests::{Browser, items, text, until};
use serde_json::{Value, json};

use super::Desk;
use crate::console::{PAGES, log_in};

/// The themes, and the widths of a desktop and a phone.
const LOOKS: [(&str, u32); 4] = [("light", 1280), ("dark", 1280), ("light", 390), ("dark", 390)];

/// This leaves a picture of each page in `target/screenshots`, at both widths and in both themes.
#[tokio::test]
async fn a_busy_desk_fits_a_phone_and_its_bulk_actions_and_kill_switch_work() {
    let desk = Desk::with_broker("--accounts 11 --moving-prices", &[]).await;
    let Desk { api, rig, .. } = &desk;
    let followers = (2..12).flat_map(|index| [(2000 + index, beta_rules()), (3000 + index, gamma_rules())]);
    let guarded = followers.map(|(account, mut rules)| {
        rules["guards"] = json!({"dailyLoss": "400"});
        (account, rules)
    });
    let profile = api.profile(1002, &Vec::from_iter(guarded)).await;
    api.command_profile(&profile, "start").await;
    desk.watch(1001, "--daily-loss 600 --equity-floor 90000").await;
    desk.watch(1002, "").await;
    desk.watch(2001, "--daily-loss 5% --trailing-floor 10%").await;
    let mut runs = Vec::new();
    for index in 0..10 {
        let (account, symbol) = [(1001, "EURUSD"), (2001, "EURUSD.b"), (1001, "USDJPY")][index % 3];
        let account = if index == 0 { 1002 } else { account };
        let parameters = json!({"TradeMillis": 3000 + 200 * index, "Fast": 5 + index, "Lots": 0.5});
        let run = json!({
            "name": format!("bot-{index}"),
            "account": account,
            "symbol": symbol,
            "parameters": parameters,
        });
        runs.push(api.act("run", "normal", run).await);
    }
    until("the bots have traded", async || api.all("/api/trading-accounts/2001/trades", "").await.len() > 9)
        .await;

    let is_read = |page: &Value| items(page).iter().all(|follower| follower["headroom"][0].is_object());
    api.once(&format!("{profile}/status"), "has every follower's figures", is_read).await;

    let browser = Browser::start(rig, &api.url).await;
    log_in(&browser, "/").await;
    let id = |route: &str| route.rsplit('/').next().unwrap().to_owned();
    let pages = [
        ("overview", "/".to_owned()),
        ("account", "/trading-accounts/1001".to_owned()),
        ("run", format!("/instances/{}", id(&runs[3]))),
        ("profile", format!("/copy/{}", id(&profile))),
    ];
    let folder = Browser::screenshot_folder();
    for (name, path) in pages {
        browser.open(&path).await;
        for (theme, width) in LOOKS {
            browser.evaluate(&format!("document.documentElement.dataset.theme = '{theme}'")).await;
            browser.screenshot(width, &folder.join(format!("money-{name}-{theme}-{width}.png"))).await;
            let too_wide = "[document.documentElement, ...document.querySelectorAll('.scroll')]\
                            .filter((box) => box.checkVisibility() && box.scrollWidth > box.clientWidth).length";
            assert_eq!(browser.evaluate(too_wide).await, 0, "{name} at {width}");
            let kill_switch = "document.querySelector('.alarm').getBoundingClientRect().bottom < 600";
            assert_eq!(browser.evaluate(kill_switch).await, true, "{name} at {width}");
        }
    }
    let followed = desk.api.get(&profile).await.ok();
    let follower =
        format!("/copy/{}/destinations/{}", id(&profile), text(&followed["destinations"][0]["id"]));
    let others = PAGES.into_iter().filter(|page| !page.contains('{') && *page != "/").chain([&*follower]);
    for (index, path) in others.enumerate() {
        browser.open(path).await;
        for (theme, width) in LOOKS {
            browser.evaluate(&format!("document.documentElement.dataset.theme = '{theme}'")).await;
            browser.screenshot(width, &folder.join(format!("busy-{index}-{theme}-{width}.png"))).await;
            assert_eq!(
                browser.evaluate("document.documentElement.scrollWidth > innerWidth").await,
                false,
                "{path}"
            );
        }
    }
    browser.open(&format!("/copy/{}", id(&profile))).await;
    browser.resize(1280, 1400).await;
    browser.until_shown("#destinations", "20 of 20 in sync").await;

    browser.open("/trading-accounts/1001").await;
    let latest = browser.evaluate("document.querySelector('.chart .when').value").await;
    browser.point_at(".plot svg").await;
    assert_ne!(browser.evaluate("document.querySelector('.crosshair').getAttribute('d') ?? ''").await, "");
    assert!(text(&browser.evaluate("document.querySelector('.chart .when').value").await) < text(&latest));

    browser.open("/").await;
    browser
        .evaluate(
            "['bot-1', 'bot-2'].forEach((name) => document.querySelector(`[aria-label=${name}]`).click())",
        )
        .await;
    browser.click("Stop").await;
    browser.until_shown("dialog", "bot-1\nbot-2").await;
    browser.click("Stop").await;
    for (index, state) in [(1, "stopped"), (2, "stopped"), (3, "running")] {
        api.until_state(&runs[index], state).await;
    }
    browser.click("Flatten all").await;
    browser.click("Flatten all").await;
    api.until_state(&runs[9], "stopped").await;
    for account in [1001, 1002, 2001, 2002, 3011] {
        desk.until_open(account, 0).await;
    }
    assert_eq!(browser.errors().await, Vec::<Value>::new());
}
