"""PKB's names, and what to do when a user's config holds one that we do not have."""

DEFAULT_BENCHMARK = "cluster_boot"
OLD_FLAG_NAMES = {
    "zones": "zone",
    "extra_zones": "zone",
    "scratch_disk_type": "data_disk_type",
    "scratch_disk_size": "data_disk_size",
    "gce_boot_disk_size": "boot_disk_size",
    "aws_boot_disk_size": "boot_disk_size",
    "connect_via_internal_ip": "ssh_via_internal_ip",
    "gcp_internal_ip": "ssh_via_internal_ip",
    "gce_vm_service_account": "gcp_service_account",
    "t2t_data_dir": "wmt_data_dir",
    "tpu_accelerator_type": "tpu_type",
    "tpu_preemptible": "gce_preemptible_vms",
}

_OTHER_CLOUD = "it concerns a cloud that accelbench does not use"
_OTHER_CLOUDS_PREFIXES = ("ali_", "azure_", "cs_", "ibmcloud_", "openstack_", "rackspace_")

_IGNORED = {
    "Cleanup always runs": "always_call_cleanup",
    "samples are saved as soon as they exist": "publish_after_run publish_period",
    "each machine has one connection, which is always reused": """
        scp_connect_timeout ssh_control_path ssh_control_persist ssh_key_type ssh_public_key
        ssh_reuse_connections copy_ssh_private_keys_into_static_vms""",
    "nothing is set up on a machine until a benchmark asks for it": "skip_vm_preparation",
    "no such program is called": "bq_path gsutil_path kubectl",
    "it changes only what PKB logs or checks": """
        accept_licenses benchmark_compatibility_checking capture_vm_logs
        failed_run_samples_error_length ignore_package_requirements log_dmesg
        max_concurrent_threads record_log_publisher time_commands truncate_duplicate_logs
        use_pkb_logging vm_command_log_mode""",
    "the samples that it adds are not collected": """
        boot_samples cluster_boot_collect_btime cluster_boot_linux_boot_metrics
        collect_delete_samples collect_lsmem collect_meminfo create_started_stage_samples
        gpu_samples record_ulimit collectd dstat iostat mpstat sar vmstat""",
    _OTHER_CLOUD: "azure_infiniband azure_low_priority_vms",
    "accelbench makes no cluster, node pool or disk on Kubernetes, and needs no sshd there": """
        k8s_get_retry_count k8s_get_wait_interval k8s_volume_parameters k8s_volume_provisioner
        kubernetes_vm_default_nodepool kubernetes_vm_setup_ssh use_k8s_vm_node_selectors""",
    "XLA picks the layout, and no step calls the host": "resnet_data_format resnet_skip_host_call",
    "nothing outlives a run": "persistent_timeout_minutes",
    "accelbench always backs off, and tries the zones of --zone and --failover_zones": """
        retry_on_rate_limited smart_capacity_retry smart_quota_retry""",
    "no benchmark here reads it": """
        bert_data_dir gnmt_data_dir minigo_model_dir
        mlperf_bert_batch_size mlperf_bucket mlperf_gcs_resnet_checkpoint mlperf_hyperthreads
        mlperf_keep_nccl_log mlperf_maskrcnn_batch_size mlperf_transformer_decode_dir
        openmpi_enable_shared tpu_iterations""",
}
_REFUSED = {
    "results would not reach that place; use --json_path or --csv_path": "es_uri influx_uri",
    "the machine would not be set up as you asked, so its numbers would mislead": """
        aws_efa_version
        append_kernel_command_line background_cpu_threads background_network_mbits_per_sec
        boot_startup_script burn_cpu_seconds disable_smt enable_transparent_hugepages
        gpu_autoboost_enabled nccl_net_plugin network_enable_BBR num_cpus_override
        num_disable_cpus num_striped_disks postrun_script
        gce_egress_bandwidth_tier gce_network_tier gce_nic_types gcp_instance_metadata
        set_files startup_script sysctl ftp_proxy http_proxy https_proxy no_proxy""",
    "the run would not go as you asked; --run_stage can pause between stages": """
        after_prepare_sleep_time after_run_sleep_time before_cleanup_pause before_run_pause
        between_runs_sleep_time freeze randomize_run_order restore run_processes_delay
        simulate_maintenance skip_pending_runs_file skip_teardown_conditions use_vpn""",
    "the only back end is ONNX Runtime": "mlperf_inference_cpu_tvm_pip_install",
    "what you asked for would not be measured": "cluster_boot_test_port_listening",
}
IGNORED_FLAGS = {name: reason for reason, names in _IGNORED.items() for name in names.split()}
REFUSED_FLAGS = {name: reason for reason, names in _REFUSED.items() for name in names.split()}
ONLY_ON_OR_OFF = frozenset(("gpu_autoboost_enabled",))
"""Refused even when false, because PKB then switches the feature off."""

_BENCHMARKS = """
    aerospike aerospike_certification_tool ai_model_create ai_model_throughput apachebench
    aws_dynamodb_ycsb beam_integration_benchmark bidirectional_network bigquery_tf_connector
    blazemark block_storage_workload bonnieplusplus cassandra_stress cassandra_ycsb
    ch_block_storage chromium_compile cloud_bigtable_ycsb cloud_datastore_ycsb
    cloud_firestore_ycsb cloud_redis_memtier cloud_redis_ycsb cloud_spanner_ycsb
    cloudharmony_iperf cloudharmony_network cloudsuite_data_analytics cloudsuite_data_caching
    cloudsuite_data_serving cloudsuite_graph_analytics cloudsuite_in_memory_analytics
    cloudsuite_media_streaming cloudsuite_web_search cloudsuite_web_serving container_netperf
    copy_throughput coremark cryptsetup cuda_memcpy dacapo dgxc dino disk_snapshot
    dlrm_amd_cpu_inference dlrm_intel_cpu_inference dpb_cluster_boot_benchmark
    dpb_distcp_benchmark dpb_spark_io_benchmark dpb_spark_pi_benchmark dpb_sparksql_benchmark
    dpb_terasort_benchmark dpb_testdfsio_benchmark dpb_wordcount_benchmark dpdk_pktgen
    dpdk_testpmd edw_benchmark esrally fio fio_netperf gcsfuse glibc gluster_fio
    gpu_pingpong hadoop_terasort hammerdbcli hardinfo2 hbase_ycsb horovod hpcc
    hpcg huggingface_bert_pretraining inception3 io500 ior iperf jdbc_ycsb kafka kernel_compile
    keydb_memtier kubernetes_hpa kubernetes_scale large_scale_boot lmbench lockhammer
    memcached_memtier memcached_mutilate memcached_ycsb mesh_network messaging_service
    mongodb_ycsb mpi multichase
    mxnet nccl_cluster nccl_tcpxo netperf netperf_aggregate nginx nvidia_hpc nvidia_hpl
    nvidia_mlperf object_storage_curl object_storage_service oldisim omb openfoam openssl_speed
    pgbench ping redis_enterprise redis_memtier redis_ycsb robertammlm s64da scimark2 scp
    silo speccpu2006 speccpu2017 specjbb2015 specsfs2014 stencil2d stress_ng suspend_resume
    sysbench sysbench_memory tailbench tensorflow tensorflow_serving tomcat_wrk
    unixbench unmanaged_mysql_sysbench unmanaged_postgresql_sysbench vbench_transcoding
    vm_stop_start xgboost"""
OTHER_BENCHMARKS = frozenset(_BENCHMARKS.split())


def benchmark_that_owns(flag: str) -> str | None:
    """The PKB benchmark whose name the flag starts with."""
    return max((name for name in OTHER_BENCHMARKS if flag.startswith(f"{name}_")), default=None)


def why_ignored(flag: str) -> str | None:
    return _OTHER_CLOUD if flag.startswith(_OTHER_CLOUDS_PREFIXES) else IGNORED_FLAGS.get(flag)
