//! Writes the pod of a job, starting from the provider's `template`.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use shoal_protocol::Invalid;

use crate::{
    config::ProviderConfig,
    job_spec::{JobSpec, TOKEN_VARIABLE},
};

/// Its value is the provider's tag, so a server sees only its own pods.
pub const OWNER_LABEL: &str = "shoal/owner";
/// A job's name may have characters that a pod's may not, so it is kept in this annotation.
pub const JOB_ANNOTATION: &str = "shoal/job";
/// The name of the container that runs the job's command.
pub const CONTAINER: &str = "shoal";
const DEFAULT_GPU_RESOURCE: &str = "nvidia.com/gpu";
/// A script needs time to finish its step, and the last one to hand over its state.
const DEFAULT_GRACE_SECONDS: u32 = 120;
const MAX_RUN_CHARS: usize = 30;

type Keys = Map<String, Value>;

/// The parts of the template that Shoal adds to. All other keys are passed on as they are, for the cluster to check.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Template {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Metadata {
    labels: Keys,
    annotations: Keys,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    containers: Vec<Container>,
    #[serde(flatten)]
    others: Keys,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    env: Vec<Value>,
    resources: Resources,
    #[serde(flatten)]
    others: Keys,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Keys,
    limits: Keys,
    #[serde(flatten)]
    others: Keys,
}

pub struct PodTemplate {
    metadata: Metadata,
    spec: Keys,
    container: Container,
    image: String,
    gpu_resource: String,
    tag: String,
}

impl PodTemplate {
    pub fn new(config: &ProviderConfig, tag: &str) -> Result<Self, Invalid> {
        let template = config.template.clone().map(serde_json::from_value).transpose();
        let Template { metadata, spec: PodSpec { mut containers, others: spec } } =
            template.map_err(|error| Invalid::new("template", error))?.unwrap_or_default();
        let container = containers.pop().unwrap_or_default();
        if !containers.is_empty() {
            let problem = "may have one entry, for the worker; put a sidecar in `initContainers`";
            return Err(Invalid::new("template.spec.containers", problem));
        }
        let reserved =
            ["name", "image", "command", "args"].into_iter().find(|key| container.others.contains_key(*key));
        if let Some(key) = reserved {
            let problem = "Shoal sets it; use the provider's `image`, `program` or `command`";
            return Err(Invalid::new(&format!("template.spec.containers.{key}"), problem));
        }
        if spec.contains_key("restartPolicy") {
            return Err(Invalid::new("template.spec.restartPolicy", "Shoal replaces a pod that has ended"));
        }
        Ok(Self {
            metadata,
            spec,
            container,
            image: config.image.clone().unwrap_or_default(),
            gpu_resource: config.gpu_resource.as_deref().unwrap_or(DEFAULT_GPU_RESOURCE).to_owned(),
            tag: tag.to_owned(),
        })
    }

    /// Returns the pod's name and its manifest.
    pub fn pod(&self, job: &JobSpec) -> (String, Value) {
        let run = dns_label(&job.run[..job.run.len().min(MAX_RUN_CHARS)]);
        // The job's name ends with a random part, so a submission that is repeated has the same pod's name.
        let random = job.name.rsplit('.').next().unwrap_or_default();
        let name = format!("shoal-{run}-{}-{random}", dns_label(&job.role));
        let mut metadata =
            json!({"name": name, "labels": self.metadata.labels, "annotations": self.metadata.annotations});
        metadata["labels"][OWNER_LABEL] = json!(self.tag);
        metadata["labels"]["shoal/run"] = json!(run);
        metadata["annotations"][JOB_ANNOTATION] = json!(job.name);
        metadata["annotations"]["kubernetes.io/description"] = json!(job.description);

        let defaults = json!({
            "automountServiceAccountToken": false,
            // A service named `shoal` would otherwise set variables such as SHOAL_PORT.
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": DEFAULT_GRACE_SECONDS,
        });
        let mut spec = overlaid(defaults, &self.spec);
        spec["restartPolicy"] = json!("Never");
        spec["containers"] = json!([self.container(job)]);
        (name, json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
    }

    fn container(&self, job: &JobSpec) -> Value {
        let Container { env, resources, others } = &self.container;
        let mut requests = json!({"cpu": job.cpus.to_string()});
        let mut limits = json!({});
        if let Some(memory) = job.memory {
            requests["memory"] = json!(memory.as_u64().to_string());
            limits["memory"] = requests["memory"].clone();
        }
        if job.gpus > 0 {
            limits[&self.gpu_resource] = json!(job.gpus.to_string());
        }
        let amounts = json!({"requests": overlaid(requests, &resources.requests), "limits": overlaid(limits, &resources.limits)});

        let variables =
            job.environment.iter().map(|(name, value)| (*name, value)).chain([(TOKEN_VARIABLE, &job.ticket)]);
        // Of two variables with one name, the later counts.
        let own = variables.map(|(name, value)| json!({"name": name, "value": escaped(value)}));
        let container = json!({
            "name": CONTAINER,
            "image": self.image,
            "command": job.command.iter().map(|argument| escaped(argument)).collect::<Vec<_>>(),
            "env": env.iter().cloned().chain(own).collect::<Vec<_>>(),
            "resources": overlaid(amounts, &resources.others),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
        overlaid(container, others)
    }
}

/// Kubernetes would expand `$(NAME)` in a command or a variable.
fn escaped(text: &str) -> String {
    text.replace('$', "$$")
}

fn overlaid(mut object: Value, keys: &Keys) -> Value {
    keys.iter().for_each(|(key, value)| object[key] = value.clone());
    object
}

fn dns_label(text: &str) -> String {
    text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-").trim_matches('-').to_owned()
}
