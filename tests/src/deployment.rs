//! The server in the cluster, from the manifests in `docker/kubernetes`: two replicas behind their Service.
//!
//! A test has a deployment to itself, and then leaves it for the next. So there are only as many as run at once.

use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::{
    Api, Postgres,
    bucket::Bucket,
    docker, eventually,
    kubernetes::{self, get, kubectl, signal_container},
    list, output_blocking, repository, text,
};

const NAMESPACE: &str = "--namespace=lifeboat";
const LABEL: &str = "app.kubernetes.io/instance";
const KEY: &str = "the-key-of-the-deployed-server";

static UNUSED: Mutex<Vec<Arc<Installation>>> = Mutex::new(Vec::new());
/// Each also makes the namespaces, which all share.
static APPLYING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

static BUCKET: OnceCell<Bucket> = OnceCell::const_new();

struct Installation {
    name: String,
    url: String,
    _database: Postgres,
}

impl Installation {
    /// By an overlay, as an operator would make a second one. It changes only names, and brings the secret.
    async fn new() -> Result<Self> {
        let database = Postgres::start().await?;
        let overlay = tempfile::tempdir()?;
        let suffix = format!("-{:08x}", rand::random::<u32>());
        let name = format!("lifeboat{suffix}");
        let mut secret = vec![
            ("LIFEBOAT_DATABASE_URL", database.url()),
            ("LIFEBOAT_API_KEY", KEY.into()),
            ("LIFEBOAT_IMAGE", docker::DEBIAN.into()),
            // A pod reserves its limit, and the node may have only two cores.
            ("LIFEBOAT_OPENHANDS_CPUS", "0.25".into()),
        ];
        secret.extend(kubernetes::builder_settings());
        secret.extend(BUCKET.get_or_try_init(Bucket::start).await?.settings(&name));
        let literals = Vec::from_iter(secret.iter().map(|(name, value)| format!("{name}={value}")));
        let kustomization = json!({
            "resources": ["manifests"],
            "nameSuffix": suffix,
            "labels": [{"pairs": {LABEL: name}, "includeSelectors": true}],
            "secretGenerator": [{"name": "lifeboat", "namespace": "lifeboat", "literals": literals}],
        });
        std::os::unix::fs::symlink(repository("docker/kubernetes"), overlay.path().join("manifests"))?;
        std::fs::write(overlay.path().join("kustomization.yaml"), kustomization.to_string())?;
        let _turn = APPLYING.lock().await;
        kubectl(&["apply", "--kustomize", &overlay.path().to_string_lossy()]).await?;
        let url = format!("http://{}:8000", text(&get(&["service", &name, NAMESPACE]).await?["spec"], "clusterIP"));
        Ok(Self { name, url, _database: database })
    }
}

pub struct Deployment {
    /// Through the Service.
    pub api: Api,
    installation: Arc<Installation>,
    serves: bool,
}

impl Deployment {
    /// One with no conversation and no runtime.
    pub async fn take() -> Result<Self> {
        let unused = UNUSED.lock().pop();
        let serves = unused.is_some();
        let installation = match unused {
            Some(installation) => installation,
            None => Installation::new().await?.into(),
        };
        let mut deployment = Self { api: Api::new(&installation.url, KEY)?, installation, serves };
        if !serves {
            deployment.until_serving().await?;
        }
        for collection in ["/api/conversations", "/api/runtimes"] {
            eventually(&format!("{collection} is empty"), async || {
                let api = &deployment.api;
                let left = deployment.api.items(collection).await?;
                let paths = left.iter().map(|item| format!("{collection}/{}", text(item, "id")));
                try_join_all(paths.map(async |path| api.delete(&path).await?.ok())).await?;
                Ok(left.is_empty())
            })
            .await?;
        }
        Ok(deployment)
    }

    /// `kill -9` for both replicas at one instant. No others start until `start_again`.
    pub async fn kill(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.serves) {
            return Ok(());
        }
        let pods = self.pods().await?;
        let signal_all = |signal| try_join_all(pods.iter().map(move |pod| signal_container(pod, signal)));
        signal_all("STOP").await?;
        self.kubectl(&["scale", "--replicas=0"]).await?;
        signal_all("KILL").await.map(drop)
    }

    /// In new pods, which share only the database with the old.
    pub async fn start_again(&mut self) -> Result<()> {
        self.kubectl(&["scale", "--replicas=2"]).await?;
        self.until_serving().await
    }

    /// Replaces the pods one at a time, as a new image would. Returns once the old ones have gone.
    pub async fn upgrade(&mut self) -> Result<()> {
        self.kubectl(&["rollout", "restart"]).await?;
        self.until_serving().await?;
        eventually("two pods are left", async || {
            Ok(list(&get(&["pods", NAMESPACE, &self.selector()]).await?, "items").len() == 2)
        })
        .await
    }

    /// What the present replicas have printed.
    pub fn output(&self) -> String {
        output_blocking("kubectl", &["logs", NAMESPACE, &self.selector(), "--tail=-1"]).unwrap_or_default()
    }

    async fn until_serving(&mut self) -> Result<()> {
        self.kubectl(&["rollout", "status", "--timeout=180s"]).await?;
        eventually("the Service answers", async || self.api.items("/api/runtimes").await.map(|_| true)).await?;
        self.serves = true;
        Ok(())
    }

    /// Less those that are on their way out.
    async fn pods(&self) -> Result<Vec<serde_json::Value>> {
        let pods = get(&["pods", NAMESPACE, &self.selector()]).await?;
        Ok(list(&pods, "items").iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).cloned().collect())
    }

    fn selector(&self) -> String {
        format!("--selector={LABEL}={}", self.installation.name)
    }

    async fn kubectl(&self, words: &[&str]) -> Result<String> {
        kubectl(&[words, &[&format!("deployment/{}", self.installation.name), NAMESPACE]].concat()).await
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if self.serves {
            UNUSED.lock().push(self.installation.clone());
        }
    }
}
