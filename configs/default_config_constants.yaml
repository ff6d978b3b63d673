# Anchors that every config can use, with or without `#import default_config_constants.yaml`.
# They name the same machines and disks as PKB's, so that results stay comparable.

default_single_core: &default_single_core
  GCP: {machine_type: n1-standard-1}
  AWS: {machine_type: t2.small, zone: us-east-1}
  Azure: {machine_type: Standard_A1, zone: eastus2}

default_dual_core: &default_dual_core
  GCP: {machine_type: n4-standard-2}
  AWS: {machine_type: m7i.large, zone: us-east-1a}
  Azure: {machine_type: Standard_D2s_v6, zone: eastus-1}

default_500_gb: &default_500_gb
  GCP: {disk_type: hyperdisk-balanced, disk_size: 500, mount_point: /scratch}
  AWS: {disk_type: gp3, disk_size: 500, mount_point: /scratch}
  Azure: {disk_type: PremiumV2_LRS, disk_size: 500, mount_point: /scratch}

default_50_gb: &default_50_gb
  GCP: {disk_type: hyperdisk-balanced, disk_size: 50, mount_point: /scratch}
  AWS: {disk_type: gp3, disk_size: 50, mount_point: /scratch}
  Azure: {disk_type: PremiumV2_LRS, disk_size: 50, mount_point: /scratch}
