//! The terms on which claims are freed, and whose terms hold in a namespace.

use std::time::Duration;

use kube::ResourceExt;

use crate::k8s::kinds::pod_remediator::PodRemediator;

/// What the flags say, or one PodRemediator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    /// `None` for the flags.
    pub remediator: Option<Remediator>,
    pub namespaces: Vec<String>,
    pub budget: usize,
    pub is_dry_run: bool,
    pub is_paused: bool,
    /// It is disabled or being deleted, and only takes its marks away.
    pub is_withdrawn: bool,
    pub is_deleted: bool,
    pub accepts_bare_consent: bool,
    /// The time between two scans while a claim waits, and while none does.
    pub intervals: [Duration; 2],
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remediator {
    pub name: String,
    pub uid: String,
}

impl Policy {
    pub fn of(resource: &PodRemediator) -> Self {
        let spec = &resource.spec;
        let mut namespaces = spec.namespaces.clone();
        if namespaces.is_empty() {
            namespaces.extend(resource.namespace());
        }
        let (name, uid) = (resource.name_any(), resource.uid().unwrap_or_default());
        let is_deleted = resource.metadata.deletion_timestamp.is_some();
        Self {
            remediator: Some(Remediator { name, uid }),
            namespaces,
            budget: spec.max_unhealthy_nodes.try_into().unwrap_or_default(),
            is_dry_run: spec.dry_run,
            is_paused: spec.remediation_paused,
            is_withdrawn: spec.disabled || is_deleted,
            is_deleted,
            accepts_bare_consent: spec.accept_bare_consent,
            // The CRD lets nothing else in.
            intervals: [&spec.consent_poll_interval, &spec.periodic_poll_interval]
                .map(|text| humantime::parse_duration(text).unwrap_or(Duration::from_secs(60))),
        }
    }

    pub fn uid(&self) -> Option<&str> {
        self.remediator.as_ref().map(|it| it.uid.as_str())
    }

    pub fn is_of_flags(&self) -> bool {
        self.remediator.is_none()
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|own| own == namespace)
    }

    /// How its owner would write one of its settings.
    pub fn spell<'a>(&self, flag: &'a str, field: &'a str) -> &'a str {
        if self.is_of_flags() { flag } else { field }
    }

    pub fn mode(&self) -> &'static str {
        match self {
            Self { is_withdrawn: true, .. } => "Disabled",
            Self { is_dry_run: true, .. } => "DryRun",
            Self { is_paused: true, .. } => "Paused",
            _ => "Active",
        }
    }
}

/// All policies, the strongest first.
#[derive(Debug, Clone, Default)]
pub struct Policies(Vec<Policy>);

impl Policies {
    /// Any resource comes before the flags. Among them: acting, dry run, withdrawn, and then by age.
    pub fn rank(resources: &[PodRemediator], flags: &Policy) -> Self {
        let mut by_age = Vec::from_iter(resources);
        by_age.sort_by_key(|it| (it.creation_timestamp().map(|time| time.0), it.name_any()));
        let mut all = Vec::from_iter(by_age.into_iter().map(Policy::of));
        all.sort_by_key(|it| (it.is_withdrawn, it.is_dry_run));
        all.extend((!flags.namespaces.is_empty()).then(|| flags.clone()));
        Self(all)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.0.iter()
    }

    pub fn in_charge(&self, namespace: &str) -> Option<&Policy> {
        self.iter().find(|policy| policy.covers(namespace))
    }

    /// Whether any is left for `namespace` once the deleted ones have gone.
    pub fn will_cover(&self, namespace: &str) -> bool {
        self.iter().any(|policy| policy.covers(namespace) && !policy.is_deleted)
    }

    /// For a claim in `namespace` that has the mark of the resource `signer`, if of any.
    ///
    /// A resource that is not in charge there withdraws its own marks.
    pub fn for_claim(&self, namespace: &str, signer: Option<&str>) -> Option<Policy> {
        let in_charge = self.in_charge(namespace)?;
        let is_signer = |it: &&Policy| signer.is_some() && it.uid() == signer;
        Some(match self.iter().find(is_signer) {
            Some(own) if own != in_charge => Policy { is_withdrawn: true, ..own.clone() },
            _ => in_charge.clone(),
        })
    }
}
