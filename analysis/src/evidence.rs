//! Who ran into a finding.
