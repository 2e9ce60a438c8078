//! The four calls to EC2 Auto Scaling that a pool needs. `packaging/aws-policy.json` allows exactly these.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use cfleet_http_client::{Trust, root_cause};
use cfleet_runtime::instance_metadata;
use cfleet_types::{Name, Secret, one_line};
use chrono::{SecondsFormat, Utc};
use roxmltree::{Document, Node};
use serde::Deserialize;

use crate::decide::pool::Machines;
use crate::settings::{AwsCredentials, AwsGroup};

const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

pub async fn list(group: &AwsGroup) -> Result<Machines> {
    let name = [("AutoScalingGroupNames.member.1", group.name.as_str())];
    let reply = call(group, "DescribeAutoScalingGroups", &name).await?;
    let document = Document::parse(&reply)?;
    let groups = document.descendants().find(|node| node.has_tag_name("AutoScalingGroups"));
    let found = groups.and_then(|groups| groups.first_element_child());
    let found = found
        .with_context(|| format!("there is no Auto Scaling group {} in {}", group.name, group.region))?;
    let instances = child(found, "Instances").into_iter().flat_map(|instances| instances.children());
    let is_leaving = |state: &str| state.starts_with("Terminat") || state.starts_with("Detach");
    let staying = instances.filter(|instance| !text(*instance, "LifecycleState").is_some_and(is_leaving));
    Ok(Machines {
        names: staying
            .filter_map(|instance| text(instance, "InstanceId"))
            .map(str::parse)
            .collect::<Result<_, _>>()?,
        target: Some(text(found, "DesiredCapacity").context("the group has no desired capacity")?.parse()?),
    })
}

pub async fn resize(group: &AwsGroup, size: u32) -> Result<()> {
    let fields = [("AutoScalingGroupName", group.name.as_str()), ("DesiredCapacity", &size.to_string())];
    call(group, "SetDesiredCapacity", &fields).await.map(drop)
}

pub async fn terminate(group: &AwsGroup, machine: &Name) -> Result<()> {
    let fields = [("InstanceId", machine.as_str()), ("ShouldDecrementDesiredCapacity", "true")];
    call(group, "TerminateInstanceInAutoScalingGroup", &fields).await.map(drop)
}

/// Schedules the emptying of the group. An action with the same name replaces the earlier one.
pub async fn empty_after(group: &AwsGroup, time: Duration) -> Result<()> {
    let fields = [
        ("AutoScalingGroupName", group.name.as_str()),
        ("ScheduledActionName", "cfleet-empty-unless-postponed"),
        ("StartTime", &(Utc::now() + time).to_rfc3339_opts(SecondsFormat::Secs, true)),
        ("MinSize", "0"),
        ("DesiredCapacity", "0"),
    ];
    call(group, "PutScheduledUpdateGroupAction", &fields).await.map(drop)
}

/// Sends one signed request, and returns the XML of its reply.
async fn call(group: &AwsGroup, action: &str, fields: &[(&str, &str)]) -> Result<String> {
    let body = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("Action", action), ("Version", "2011-01-01")].iter().chain(fields))
        .finish();
    let url = group.endpoint.join("/");
    let identity = credentials(&group.credentials).await?.into();
    let signer = SigningParams::builder()
        .identity(&identity)
        .region(group.region.as_str())
        .name("autoscaling")
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;
    let unsigned =
        SignableRequest::new("POST", &url, [FORM].into_iter(), SignableBody::Bytes(body.as_bytes()))?;
    let (signed, _) = sign(unsigned, &signer.into())?.into_parts();
    let mut request = Trust::System.http_client().build()?.post(&url).header(FORM.0, FORM.1);
    for (name, value) in signed.headers() {
        request = request.header(name, value);
    }
    let reply =
        request.body(body).send().await.map_err(|error| anyhow!("{action}: {}", root_cause(&error)))?;
    let status = reply.status();
    let reply = reply.text().await?;
    if !status.is_success() {
        bail!("{action}: {}", refusal_in(&reply).unwrap_or(status.to_string()));
    }
    Ok(reply)
}

fn refusal_in(reply: &str) -> Option<String> {
    let document = Document::parse(reply).ok()?;
    let error = document.descendants().find(|node| node.has_tag_name("Error"))?;
    Some(one_line(&format!("{}: {}", text(error, "Code")?, text(error, "Message").unwrap_or_default())))
}

async fn credentials(source: &AwsCredentials) -> Result<Credentials> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct RoleKeys {
        access_key_id: String,
        secret_access_key: Secret,
        token: String,
    }
    let service = match source {
        AwsCredentials::Keys { access_key_id, secret_access_key } => {
            return Ok(Credentials::new(access_key_id, secret_access_key.expose(), None, None, "settings"));
        }
        AwsCredentials::Role(service) => service,
    };
    let read = async |role: &str| {
        let item = instance_metadata::read(service, &format!("iam/security-credentials/{role}")).await;
        item.map_err(|error| anyhow!("`aws.metadata_url`: {}", root_cause(&error)))?
            .context("this machine has no role")
    };
    let role = read("").await?;
    let keys: RoleKeys =
        serde_json::from_str(&read(role.trim()).await?).ok().context("the role has no keys")?;
    Ok(Credentials::new(keys.access_key_id, keys.secret_access_key.expose(), Some(keys.token), None, "role"))
}

fn child<'a>(parent: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    parent.children().find(|node| node.has_tag_name(name))
}

fn text<'a>(parent: Node<'a, 'a>, name: &str) -> Option<&'a str> {
    child(parent, name)?.text()
}
