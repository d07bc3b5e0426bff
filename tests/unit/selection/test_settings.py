"""What is stored of the settings. The expected values are those of a released lake."""

from tasks.selection.selection import DatasetConfig
from tasks.selection.settings import OnboardingSettings

SETTINGS = OnboardingSettings.model_validate(
    {
        "source": "db",
        "include": "public.%",
        "exclude": ["%.tmp_%"],
        "tags": ["b"],
        "write_mode": "copy_on_write",
        "history_retention": "1d",
        "description": "d",
        "privacy": {"public.t": {"v": "mask"}},
        "datasets": {
            "public.t": {
                "validate": {"column": "v", "not_null": True},
                "sort_by": "v desc",
                "partition_by": ["bucket(4, id)"],
                "table": "u",
                "types": {"n": "Long"},
                "exclude_columns": "x",
                "key": ["id"],
                "tags": "a",
                "description": "e",
                "write_mode": "merge_on_read",
                "on_schema_change": "suspend",
                "missing_rows": "keep",
                "reload_schedule": "30 2 * * *",
                "history": False,
                "update_method": "reload_and_compare",
            }
        },
    }
)
STORED = (
    '{"update_method":"reload_and_compare","history":false,"history_retention":86400.0,"reload_schedule":"30 2 * * *",'
    '"missing_rows":"keep","on_schema_change":"suspend","key":["id"],"exclude_columns":["x"],"types":{"n":"long"},'
    '"table":"u","write_mode":"merge_on_read","partition_by":["bucket(4, id)"],"sort_by":["v desc"],"description":"e",'
    '"tags":["a","b"],"checks":[{"column":["v"],"not_null":true,"min_length":null,"max_length":null,"min":null,'
    '"max":null,"pattern":null,"one_of":null,"unique":false,"sql":null}]}'
)


def test_the_digests_of_unchanged_settings_never_change():
    assert (SETTINGS.digest, SETTINGS.rules_digest) == ("62074388f065243e", "85d4ffb98b4a40e6")


def test_a_datasets_config_is_stored_and_read_back_to_the_byte():
    config = SETTINGS.config(SETTINGS.datasets["public.t"])
    assert config.model_dump_json() == config.model_dump_json(by_alias=True) == STORED
    assert DatasetConfig.model_validate_json(STORED) == config


def test_a_dataset_with_no_settings_has_the_onboardings():
    inherited = {"history_retention": 86400, "write_mode": "copy_on_write", "description": "d", "tags": ["b"]}
    assert SETTINGS.config(None).model_dump(exclude_defaults=True) == inherited


def test_a_stored_config_is_read_with_keys_and_time_zones_that_are_not_known_here():
    schedule = "CRON_TZ=Nowhere/Known 0 2 * * *"
    assert DatasetConfig.model_validate({"reload_schedule": schedule, "later": 1}).reload_schedule == schedule
