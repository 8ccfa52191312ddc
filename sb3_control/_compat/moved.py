"""Where the released names are now: old module, new module, names. ``old=new`` marks a new name."""

MOVED = {
    "agents.build": {"agents.checks": "check_algorithm", "agents.process": "torch_settings"},
    "agents.networks": {"agents.networks": "_Options=NetOptions", "_compat.training": "policy_class"},
    "agents.updates": {"_compat.training": "updates_for"},
    "callbacks": {
        "callbacks.checkpoints": "log MAX_OVERRUN CHECKPOINT_SHARE",
        "callbacks.pacer": "Pacer",
        "callbacks.scores": "Scorekeeper Watcher",
        "_compat.training": "Checkpointer Finished",
    },
    "cli": {
        "cli.argv": "compose options",
        "cli.entry": "run",
        "config.complaints": "explained",
        "config.composition": "CONF choices groups_of to_tree",
        "config.overrides": "given key_of literal prepare quoted spelt",
    },
    "command_schema": {"config.commands": "Enjoy Compare Export Tune Dashboard"},
    "config": {
        "config.checks": "check_effective env_problems rollout_problems",
        "config.resolve": "OPERATIONAL POLICY_SHAPE changed parse resumed",
        "config.schema": "plain",
    },
    "dashboard": {"tracking.workspace": "BARS CURVES OUTCOME SWEPT"},
    "enjoy": {"_compat.retired": "evaluate"},
    "evaluation": {"evaluation.episodes": "CLIP_FRAMES play picture record_clip"},
    "export": {"evaluation.export": "TOLERANCE", "_compat.retired": "export"},
    "files": {"runs.state": "check_archive load_state save_state"},
    "jobs": {"cli.jobs": "JobFailed Refused JobStopped run_job"},
    "options": {"config.tree": "Tree S flatten merged within fields defaults validate"},
    "policies": {
        "evaluation.policies": "trusted_config",
        "wrappers": "Array",
        "_compat.retired": "Policy onnx_policy saved_policy",
    },
    "provenance": {"runs.provenance": "provenance"},
    "report.groups": {"report.reading": "read"},
    "runs": {
        "runs.directory": (
            "FORMAT_VERSION CONFIG SUMMARY SCORES META LOG PLAYER_LOG CURVE VIDEO LOCK CHECKPOINTS "
            "TENSORBOARD STATE REPLAY Arrays log Snapshot find_runs holds_run Run"
        ),
        "runs.writer": "RunWriter",
    },
    "schema": {
        "config.schema": (
            "PLAYER_OPTIONS Number Positive NonNegative Share Whole Count Natural Seed Text Which "
            "Activation option Section Widths PolicyArguments Algo Env Net Schedule Plateau Optim Noise "
            "Replay Normalize Checkpoint Wandb Config"
        ),
        "_compat.retired": "CRAWLER REACHER",
    },
    "search": {"search.measure": "NEVER", "search.study": "Search"},
    "sizing": {
        "config.resources": "check_agents check_memory check_network thread_count wants_gpu",
        "tracking.briefing": "cautions explain rollout_steps updates_per_round",
        "wrappers.tasks": "LIFE_STEPS",
        "_compat.retired": "TASK_SIZES",
    },
    "space": {"search.space": "Range Space parse_space values_of grid draw"},
    "starts": {"train.starts": "new_config resume", "_compat.retired": "start"},
    "tracking.console": {"terminal": "shell_argument"},
    "tracking.wandb_run": {"tracking.wandb_client": "TIMEOUT", "terminal": "shell_argument"},
    "train": {"train.ending": "log", "train.session": "train"},
    "video": {"evaluation.video": "Frame AddFrame check_video recording"},
    "wrappers.features": {"wrappers.sim.reacher.features": "COUNT ReacherFeatures"},
    "wrappers.gym_env": {"wrappers.gym_vector_env": "SceneVectorEnv"},
    "wrappers.sim.crawler_body": {
        "wrappers.sim.crawler.body": (
            "TICK TICKS_PER_STEP GROUND_HEIGHT START TARGET LEGS TORSO PARTS GROUND LEG_SIGNS LEG_FRAMES "
            "LEG_DROP MASS RADIUS HALF_LENGTH JOINT_RADIAL ORIGIN_RADIAL CENTRE_RADIAL INERTIA_ALONG "
            "INERTIA_ACROSS INVERSE_MASSES is_upper leg_of parent_of response on_torso along AT_REST"
        )
    },
    "wrappers.sim.crawler_contacts": {
        "wrappers.sim.crawler.contacts": (
            "CONTACT_GAP RECOVERY PAIRS SLOTS_PER_CONTACT PAIR_SLOTS GROUND_SLOTS SLOTS velocity_at "
            "add_contact closest_points add_part_contacts add_ground_contacts"
        )
    },
    "wrappers.sim.crawler_joints": {
        "wrappers.sim.crawler.joints": (
            "HIP_X HIP_Y KNEE LIMIT_MARGIN SPRING DAMPER MAX_FORCE DRIVE_SOFTNESS COMMAND_X COMMAND_Y "
            "STRENGTH COMMAND_SIZE DRIVE LOCK LIMIT ANCHOR SLOTS_PER_JOINT Joint turning parting held "
            "one_sided driven within add_slerp_drive add_limit add_joint"
        )
    },
    "wrappers.sim.crawler_physics": {
        "wrappers.sim.crawler.physics": (
            "MAX_SPIN SPEED_REWARD FACING_REWARD FALL_REWARD TORSO_SCALE ACT_HIP ACT_KNEE "
            "ACT_HIP_STRENGTH ACT_KNEE_STRENGTH ACTION_SIZE OBS_HEADING OBS_HEIGHT OBS_AXES OBS_TORSO "
            "OBS_LEGS OBSERVATION_SIZE OBS_ORIGIN OBS_COMMAND OBS_PER_PART Crawlers command tick_reward "
            "begin_tick end_tick step observe"
        )
    },
    "wrappers.sim.drawing": {
        "wrappers.sim.crawler.drawing": "draw_crawler",
        "wrappers.sim.reacher.drawing": "ARM_SPACING MOST_ARMS draw_reacher",
    },
    "wrappers.sim.reacher_physics": {
        "wrappers.sim.reacher.physics": (
            "TICK TICKS_PER_STEP MAX_TORQUE MAX_SPIN REWARD_PER_TICK GOAL_ORBIT GOAL_HEIGHT UPPER_INERTIA "
            "LOWER_INERTIA LOWER_CENTRE HAND HAND_RADIUS SHOULDER_ON_UPPER ELBOW_ON_UPPER ELBOW_ON_LOWER "
            "SHOULDER HANGING UPPER_AT_REST LOWER_AT_REST UPPER LOWER ANGLE SPEED OBS_UPPER OBS_LOWER "
            "OBS_GOAL OBS_HAND OBS_SPEED OBSERVATION_SIZE OBS_ROTATION OBS_SPIN OBS_VELOCITY ACTION_SIZE "
            "Rows ROWS SHOULDER_GAP SHOULDER_LOCK ELBOW_GAP ELBOW_LOCK UNIT Joints Motion levers "
            "measure_joints error_rates push respond invert_response constrain goal_position along_lower "
            "in_goal tick step observe"
        )
    },
    "wrappers.sim.simulator": {"wrappers.tasks": "EPISODE_STEPS=LIFE_STEPS"},
    "wrappers.unity.session": {"_compat.retired": "Slots"},
}
