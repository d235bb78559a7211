import numpy as np

from recoeval.engine.item_encoder import ItemEncoder


def test_cached_and_uncached_keys_keep_their_codes():
    rng = np.random.default_rng(0)
    distinct_keys = np.array([-(2**63), -1, 0, 1, 7, 2**22 - 1, 2**22, 2**22 + 1, 2**63 - 1])
    encoder = ItemEncoder()
    for key_count in rng.integers(0, 8, 100):
        keys = rng.choice(distinct_keys, key_count)
        codes = encoder.encode_items(keys)
        assert encoder.keys[codes].tolist() == keys.tolist()
    assert sorted(encoder.keys) == distinct_keys.tolist()
