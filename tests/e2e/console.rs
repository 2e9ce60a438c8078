//! The console, in a real Chromium.

use std::path::Path;

use cfleet_tests::{Api, Browser, FAST_TIMERS, OWNER, PASSWORD, Reply, Rig, items, text};
use reqwest::Method;
use serde_json::{Value, json};

use crate::populated::{MARKUP, Populated};
use crate::second_factors::code;
use crate::{SingleNode, behind_balancer};

/// Every page of the console that needs a login. [`Populated::path`] fills in the placeholders.
pub const PAGES: [&str; 29] = [
    "/",
    "/instances",
    "/instances/new",
    "/instances/new?kind=run",
    "/instances/{id}",
    "/rollouts",
    "/rollouts/new",
    "/rollouts/{id}",
    "/sweeps",
    "/sweeps/new",
    "/compare",
    "/sweeps/{id}",
    "/sweeps/{id}/members/{number}",
    "/cbots",
    "/accounts",
    "/trading-accounts/{login}",
    "/copy",
    "/copy/{id}",
    "/copy/{id}/destinations/{destination}",
    "/copy/{id}/preview?symbol=EURUSD",
    "/nodes",
    "/nodes/{id}",
    "/notifications",
    "/users",
    "/users/{id}",
    "/audit",
    "/settings",
    "/second-factor",
    "/sharing",
];

pub async fn log_in(browser: &Browser, path: &str) {
    browser.open(path).await;
    browser.fill("email", OWNER).await;
    // The last key is Enter.
    browser.fill("password", &format!("{PASSWORD}\u{e007}")).await;
    browser.until_shown("aside", OWNER).await;
}

fn stand_in(file: &str) -> String {
    std::path::absolute(format!("stand-in/{file}")).unwrap().display().to_string()
}

#[tokio::test]
async fn a_browser_goes_from_login_to_a_chart_while_one_of_two_replicas_is_killed() {
    let rig = Rig::new().await;
    let mut replicas = [rig.replica(FAST_TIMERS).await, rig.replica(FAST_TIMERS).await];
    let (_balancer, api) = behind_balancer(&rig, &replicas).await;
    let _agent = rig.agent("n1", &api, &[]).await;
    let browser = Browser::start(&rig, &api.url).await;

    log_in(&browser, "/accounts").await;
    for (name, keys) in [("number", "123"), ("ctid", "stand-in"), ("password", "made-up")] {
        browser.fill(name, keys).await;
    }
    browser.click("Store").await;
    browser.until_shown("#accounts", "stand-in").await;
    browser.click("cBots").await;
    browser.fill("content", &stand_in("demo.algo")).await;
    browser.click("Upload").await;
    browser.click("Backtest").await;
    browser.fill("cbotset", &stand_in("demo.cbotset")).await;
    for (name, keys) in
        [("name", MARKUP), ("parameters.StepMillis", "1000"), ("from", "02012025"), ("to", "01012025")]
    {
        browser.fill(name, keys).await;
    }
    browser.click("Start the backtest").await;
    browser.until_shown(".submit .notice", "To: must be after").await;
    browser.fill("to", "03012025").await;
    browser.click("Start the backtest").await;

    browser.until_shown(".log", "Backtesting | 11.10").await;
    // Both replicas are killed in turn, since either may be serving the browser's stream.
    for index in [0, 1] {
        let (replica, api) = &mut replicas[index];
        replica.kill().await;
        if index == 0 {
            replica.restart();
            Api::log_in(&api.url).await;
        }
    }
    browser.until_shown("#result", "Equity and drawdown").await;
    browser.until_shown(".log", "Fitness").await;
    let mut all = api.all("/api/instances", "").await;
    all.retain(|instance| instance["name"] != "parameters of demo");
    let route = format!("/api/instances/{}", text(&all[0]["id"]));
    assert_eq!(all.len(), 1);
    assert_eq!(
        browser.evaluate("document.querySelector('.log').textContent").await,
        json!(api.log(&route).await)
    );
    assert_eq!(
        browser.evaluate("document.querySelector('h1').innerText").await,
        format!("Backtest {MARKUP}")
    );
    let has_chart = "document.querySelector('.line.equity').getTotalLength() > 1000";
    assert_eq!(browser.evaluate(has_chart).await, true);
    let trade_rows = "document.querySelectorAll('.limited tbody tr').length";
    assert_eq!(browser.evaluate(trade_rows).await, all[0]["summary"]["trades"]);
    let cookies = browser.evaluate("document.cookie.replace(/desk=[^;]*/, '')").await;
    assert_eq!(cookies, "", "scripts must not see the session's cookie");

    browser.open("/instances").await;
    replicas[0].0.kill().await;
    browser.until_shown("#offline:not([hidden])", "Retry").await;
    replicas[1].0.restart();
    Api::log_in(&api.url).await.submit("backtest", "true", json!({"name": "afterwards"})).await;
    browser.until_shown("#list", "afterwards").await;
    assert_eq!(browser.errors().await, Vec::<Value>::new());

    browser.open(&format!("{route}/report.html")).await;
    assert_eq!(browser.evaluate("self.origin").await, "null");
    browser.open("/").await;
    browser.click("Log out").await;
    browser.until_shown("h1", "Log in").await;
}

/// This leaves a picture of each page in `target/screenshots`. Each step builds on what the earlier ones have made.
#[tokio::test]
async fn every_page_fits_a_desktop_and_a_phone_and_its_forms_work() {
    let cluster = Populated::start(&[("health.unhealthy_after", "1s")]).await;
    add_healthy_and_failing_work(&cluster.api).await;
    let browser = Browser::start(&cluster.rig, &cluster.api.url).await;
    let folder = Browser::screenshot_folder();
    browser.open("/login").await;
    browser.screenshot(390, &folder.join("login-390.png")).await;
    browser.screenshot(1280, &folder.join("login-1280.png")).await;

    log_in(&browser, &cluster.path("/copy/{id}/destinations/{destination}")).await;
    edit_a_destinations_rules(&browser, &cluster).await;
    start_copying_and_see_a_copy(&browser, &cluster).await;
    browser.open("/").await;
    browser.until_shown("#attention", "failing to log in").await;

    check_that_every_page_fits(&browser, &cluster, &folder).await;
    make_a_token(&browser).await;
    flatten_only_after_confirming(&browser, &cluster).await;

    browser.click("Light or dark").await;
    run_a_walk_forward_and_sort_it(&browser).await;
    browser.screenshot(1280, &folder.join("walk-forward-dark-1280.png")).await;

    break_one_part_of_a_page_and_see_it_recover(&browser, &cluster.rig).await;
    assert_eq!(browser.errors().await, Vec::<Value>::new());
}

/// Adds a run that trades, a run that cannot log in, and a failed backtest whose name is markup.
async fn add_healthy_and_failing_work(api: &Api) {
    for (name, act) in [("trend", "normal"), ("breakout", "login-loop")] {
        let run = json!({"kind": "run", "name": name, "cbot": "demo", "account": 123, "symbol": "GBPUSD",
            "period": "m15", "parameters": {"Act": act}});
        api.post("/api/instances", run).await.ok();
    }
    api.until_state(&api.submit("backtest", "exit 3", json!({"name": MARKUP})).await, "failed").await;
}

async fn edit_a_destinations_rules(browser: &Browser, cluster: &Populated) {
    let api = &cluster.api;
    browser.click("Suggest symbols").await;
    browser.until_shown("#rules", "include guesses").await;
    for (name, keys) in [("#sizing", "Fixed lots"), ("guards.dailyLoss", "5%"), ("ignore", " ")] {
        browser.fill(name, keys).await;
    }
    browser.click("Save").await;
    browser.until_shown("#destinations", "Fixed lots: 2").await;
    let rules =
        &api.get(&cluster.path("/api/copy/profiles/{id}/destinations/{destination}")).await.ok()["rules"];
    assert_eq!(rules["symbolMap"]["XAUUSD"], "GOLD");
    assert_eq!(rules["guards"]["dailyLoss"], "5%");
    assert_eq!(rules["ignore"], json!(["stopLoss"]));
}

async fn start_copying_and_see_a_copy(browser: &Browser, cluster: &Populated) {
    let Populated { api, broker, .. } = cluster;
    // The second click is on the dialog that asks for confirmation.
    browser.click("Start").await;
    browser.click("Start").await;
    browser.until_shown("#positions", "Nothing is open").await;
    api.until_hosted(&cluster.path("/api/copy/profiles/{id}"), |_| true).await;
    broker.open(1001, "EURUSD", 100_000).await;
    browser.until_shown("#positions", "buy 0.01 lots EURUSD\t1 of 1").await;
}

/// Takes a picture of each page at a phone's width and at a desktop's, and checks its layout.
async fn check_that_every_page_fits(browser: &Browser, cluster: &Populated, folder: &Path) {
    for page in PAGES {
        browser.open(&cluster.path(page)).await;
        for width in [390, 1280] {
            let name = format!("page{}-{width}.png", page.replace(|c: char| !c.is_alphanumeric(), "-"));
            browser.screenshot(width, &folder.join(name)).await;
            let overflows = "document.documentElement.scrollWidth > innerWidth";
            assert_eq!(browser.evaluate(overflows).await, false, "{page} at {width}");
            // An image could only have come from a name with markup that was not escaped.
            let images_and_errors = "document.querySelectorAll('main img, div.notice.bad').length";
            assert_eq!(browser.evaluate(images_and_errors).await, 0, "{page} at {width}");
        }
    }
}

async fn make_a_token(browser: &Browser) {
    browser.open("/settings").await;
    browser.click("Make a token").await;
    browser.fill("name", "assistant").await;
    browser.fill("scopes", " ").await;
    browser.click("Make").await;
    browser.click("Close").await;
    browser.until_shown("#tokens", "assistant\tbacktest").await;
}

async fn flatten_only_after_confirming(browser: &Browser, cluster: &Populated) {
    let api = &cluster.api;
    browser.open(&cluster.path("/copy/{id}")).await;
    browser.click("Flatten").await;
    browser.until_shown("dialog", "Close all copies").await;
    browser.click("Go back").await;
    assert_eq!(api.get(&cluster.path("/api/copy/profiles/{id}")).await.ok()["state"], "running");
    browser.click("Flatten").await;
    browser.click("Flatten").await;
    browser.until_shown("#journal", "close").await;
}

async fn run_a_walk_forward_and_sort_it(browser: &Browser) {
    browser.open("/sweeps/new").await;
    for (name, keys) in [
        ("symbols", "EURUSD"),
        ("periods", "h4"),
        ("vary.Fast", "2..3"),
        ("vary.Mode", "Trend,Reverse"),
        ("backtest.from", "01012025"),
        ("backtest.to", "02282025"),
        ("walkForward.train", "1mo"),
        ("walkForward.test", "1mo"),
    ] {
        browser.fill(name, keys).await;
    }
    browser.click("Start the sweep").await;
    browser.until_shown("#standing", "5 of 5").await;
    browser.click("Trades").await;
    browser.until_shown("[aria-sort]", "Trades").await;
}

/// Hides the table of webhooks for a while. The rest of the page must work meanwhile.
async fn break_one_part_of_a_page_and_see_it_recover(browser: &Browser, rig: &Rig) {
    rig.postgres.query("alter table webhooks rename to away").await;
    browser.open("/notifications").await;
    browser.until_shown("#webhooks", "Retry").await;
    browser.until_shown("#list", "is completed").await;
    rig.postgres.query("alter table away rename to webhooks").await;
    browser.until_shown("#webhooks", MARKUP).await;
}

#[tokio::test]
async fn a_cookie_changes_nothing_without_its_pages_token_and_is_secure_under_tls() {
    let rig = Rig::new().await;
    let address = rig.address();
    let branding =
        [("tls.self_signed", "true"), ("branding.product_name", "<Acme>"), ("branding.accent_color", "#FC0")];
    let _replica = rig.cfleetd(&["serve"], address, &branding);
    let api = Api::log_in(&format!("https://{address}")).await;
    let request = |method, route: &str| api.http.request(method, format!("{}{route}", api.url));
    let login =
        || request(Method::POST, "/api/auth/session").json(&json!({"email": OWNER, "password": PASSWORD}));
    Reply::to(login()).await.unwrap().assert_refused(403, "X-CSRF-Token");
    let reply = login().header("x-csrf-token", "any").send().await.unwrap();
    let (cookie, flags) = reply.headers()["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(cookie.starts_with("__Host-") && flags.ends_with("HttpOnly; SameSite=Lax; Secure"), "{flags}");

    let page = request(Method::GET, "/").header("cookie", cookie).send().await.unwrap();
    assert!(
        page.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'; script-src 'self';")
    );
    let page = page.text().await.unwrap();
    assert!(
        page.contains("Overview · &lt;Acme&gt;")
            && api.get("/assets/console.css").await.text.contains("--accent: #ffcc00; --on-accent: #000")
    );
    let csrf = &page.split_once("csrf-token\" content=\"").unwrap().1[..64];
    let hold = async |token| {
        Reply::to(
            request(Method::POST, "/api/cluster/hold").header("cookie", cookie).header("x-csrf-token", token),
        )
        .await
        .unwrap()
    };
    hold("any").await.assert_refused(403, "out of date");
    assert!(items(&api.get("/api/events").await.ok()).is_empty());
    hold(csrf).await.ok();
}

#[tokio::test]
async fn a_trader_updates_rolls_back_and_stops_a_colleagues_runs_and_sets_up_a_second_factor() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[]).await;
    api.add_cbot().await;
    let mut routes = Vec::new();
    for name in ["trend-eu", "trend-us", "scalper"] {
        routes.push(api.act("run", "normal", json!({"name": name})).await);
        api.until_trading(routes.last().unwrap()).await;
    }
    api.add_colleague("trader").await;
    let browser = Browser::start(rig, &api.url).await;
    browser.open("/sharing").await;
    browser.fill("email", "desk-trader@example.com").await;
    browser.fill("password", &format!("{PASSWORD}\u{e007}")).await;
    browser.click(OWNER).await;
    browser.click("Instances").await;
    browser.fill("search", "trend\u{e007}").await;
    browser.click("Update 2").await;
    browser.fill("set.parameters.Fast", "4").await;
    browser.fill("options.minHealthy", "1s").await;
    browser.click("Update").await;
    browser.until_shown("dialog", "2 to restart").await;
    browser.click("Update").await;
    browser.until_shown("#standing", "completed").await;
    browser.click("trend-eu").await;
    browser.until_shown("main", "parameters.Fast").await;
    browser.click("Roll back").await;
    browser.until_shown("dialog", "- parameters.Fast: 4").await;
    browser.click("Roll back").await;
    browser.until_shown("#standing", "completed").await;
    browser.open("/instances?search=trend").await;
    browser.click("Stop 2").await;
    browser.until_shown("dialog", "trend-us").await;
    browser.click("Stop 2").await;
    for (route, state, revision) in [(0, "stopped", 3), (1, "stopped", 2), (2, "running", 1)] {
        assert_eq!(api.until_state(&routes[route], state).await["revision"], revision);
    }

    browser.open("/second-factor").await;
    browser.fill("password", &format!("{PASSWORD}\u{e007}")).await;
    browser.until_shown("#factor", "Scan this").await;
    let key = browser.evaluate("document.querySelector('#key').innerText").await;
    browser.fill("code", &format!("{}\u{e007}", code(text(&key), 0).await)).await;
    browser.until_shown("dialog", "recovery codes").await;
    browser.click("Close").await;
    browser.click("Log out").await;
    browser.until_shown("h1", "Log in").await;
    browser.fill("email", "desk-trader@example.com").await;
    browser.fill("password", &format!("{PASSWORD}\u{e007}")).await;
    browser.until_shown(".submit .notice", "Code: is needed").await;
    browser.fill("code", &format!("{}\u{e007}", code(text(&key), 30).await)).await;
    browser.until_shown("aside", "desk-trader").await;
    assert_eq!(browser.errors().await, Vec::<Value>::new());
}
