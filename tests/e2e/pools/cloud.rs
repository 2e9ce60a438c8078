//! A simulated EC2 Auto Scaling: moto, on loopback. Its instances are only records, so the test runs their agents.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use cfleet_tests::{Call, Fake, Process, Rig, Settings, tool};

pub const GROUP: &str = "backtests";

/// Returns the text of each element with this tag.
pub fn values<'a>(xml: &'a str, tag: &str) -> Vec<&'a str> {
    xml.split(&format!("<{tag}>")).skip(1).map(|rest| rest.split('<').next().unwrap()).collect()
}

/// moto with one empty group. It checks each request's signature, and its action against its user's policy.
pub struct Cloud {
    pub url: String,
    /// The id and the secret of a key that has only the policy which cfleet ships.
    pub pools_key: [String; 2],
    admins_key: [String; 2],
    _process: Process,
}

impl Cloud {
    pub async fn start(rig: &Rig) -> Self {
        let address = rig.address();
        let mut command = Command::new(tool("moto").join("bin/moto_server"));
        command.args(["--host", &address.ip().to_string(), "--port", &address.port().to_string()]);
        let _process = Process::spawn(command, &rig.path("moto.log"));
        _process.until_logged("Running on").await;
        let anyone = ["any", "any"].map(String::from);
        let mut cloud = Self {
            url: format!("http://{address}"),
            pools_key: anyone.clone(),
            admins_key: anyone,
            _process,
        };

        let template = "LaunchConfigurationName=node&ImageId=ami-12c6146b&InstanceType=c7g.large";
        cloud.call("autoscaling", &format!("CreateLaunchConfiguration&{template}")).await;
        let group = "LaunchConfigurationName=node&MinSize=0&MaxSize=9&AvailabilityZones.member.1=us-east-1a";
        cloud
            .call("autoscaling", &format!("CreateAutoScalingGroup&AutoScalingGroupName={GROUP}&{group}"))
            .await;
        // moto does not know which group an Auto Scaling request is about, so only the actions are checked.
        let mut policy: serde_json::Value =
            serde_json::from_str(include_str!("../../../packaging/aws-policy.json")).unwrap();
        policy["Statement"][1]["Resource"] = "*".into();
        cloud.pools_key = cloud.add_user("cfleet", &policy.to_string()).await;
        policy["Statement"][1]["Action"] = "*".into();
        cloud.admins_key = cloud.add_user("admin", &policy.to_string()).await;
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let check_from_now_on = http.post(format!("{}/moto-api/reset-auth", cloud.url)).body("0");
        check_from_now_on.send().await.unwrap().error_for_status().unwrap();
        cloud
    }

    async fn add_user(&self, name: &str, policy: &str) -> [String; 2] {
        let policy = String::from_iter(policy.bytes().map(|byte| format!("%{byte:02X}")));
        self.call("iam", &format!("CreateUser&UserName={name}")).await;
        self.call("iam", &format!("PutUserPolicy&UserName={name}&PolicyName=own&PolicyDocument={policy}"))
            .await;
        let key = self.call("iam", &format!("CreateAccessKey&UserName={name}")).await;
        ["AccessKeyId", "SecretAccessKey"].map(|tag| values(&key, tag)[0].to_owned())
    }

    /// Calls an action as the admin. `request` is the action's name, followed by its parameters.
    pub async fn call(&self, service: &str, request: &str) -> String {
        let version = if service == "iam" { "2010-05-08" } else { "2011-01-01" };
        cfleet_tests::shell(&format!(
            "curl -sS --fail-with-body --noproxy '*' --aws-sigv4 aws:amz:us-east-1:{service} --user '{}' \
             --data 'Version={version}&Action={request}' {}/ >&1",
            self.admins_key.join(":"),
            self.url
        ))
        .await
    }

    pub async fn instances(&self) -> Vec<String> {
        let groups = self.call("autoscaling", "DescribeAutoScalingGroups").await;
        values(&groups, "InstanceId").into_iter().map(str::to_owned).collect()
    }

    /// Boots an agent for each new instance, and kills those of the instances that have gone.
    pub async fn run_instances(
        &self,
        rig: &Rig,
        running: &mut BTreeMap<String, Instance>,
        settings: Settings<'_>,
    ) {
        let ids = self.instances().await;
        running.retain(|id, _| ids.contains(id));
        for id in ids {
            if !running.contains_key(&id) {
                running.insert(id.clone(), Instance::boot(rig, &id, settings).await);
            }
        }
    }
}

/// An instance's agent, and its metadata service.
pub struct Instance {
    _agent: Process,
    _metadata: Fake,
    has_notice: Arc<AtomicBool>,
}

impl Instance {
    async fn boot(rig: &Rig, id: &str, settings: Settings<'_>) -> Self {
        let has_notice = Arc::new(AtomicBool::new(false));
        let notice = has_notice.clone();
        let _metadata = Fake::start(rig.address(), move |call: Call| {
            let has_token =
                call.headers.get("x-aws-ec2-metadata-token").is_some_and(|token| token == "session");
            std::future::ready(match call.uri.path() {
                "/latest/api/token" if call.method == "PUT" => "session".into_response(),
                _ if !has_token => StatusCode::UNAUTHORIZED.into_response(),
                "/latest/meta-data/spot/instance-action" if notice.load(Ordering::Relaxed) => {
                    r#"{"action": "terminate", "time": "2025-01-01T08:22:00Z"}"#.into_response()
                }
                _ => StatusCode::NOT_FOUND.into_response(),
            })
        })
        .await;
        let own = [("spot.metadata_url", &*_metadata.url), ("connect", "outbound")];
        Self {
            _agent: rig.agent_at(id, rig.address(), "", &[settings, &own].concat()),
            _metadata,
            has_notice,
        }
    }

    pub fn give_spot_notice(&self) {
        self.has_notice.store(true, Ordering::Relaxed);
    }
}
