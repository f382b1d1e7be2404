"""Reads a model's context window from what a server says about itself. `servers.py` has the paths to ask."""

from typing import Any

from orchestrate_kit.models.messages import Window

_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")


def window_in(answer: Any, model: str, has_answered: bool) -> Window | None:
    match answer:
        case {"default_generation_settings": {"n_ctx": int(tokens)}} if tokens:  # llama.cpp
            return Window(tokens)
        case {"data": list(models)}:
            return _listed(models, "id", [model], is_cut_silently=False)
        case {"models": list(loaded)}:  # Ollama, which knows it only while the model is loaded
            # Models that share their weights are listed under one name. It lists the last to be used first.
            last_used = [one.get("name") for one in loaded[:1] if has_answered]
            found = (_listed(loaded, "name", names, True) for names in ([model, f"{model}:latest"], last_used))
            return next(filter(None, found), None)
    return None


def _listed(models: list[Any], key: str, names: list[str], is_cut_silently: bool) -> Window | None:
    sizes = (one.get(field) for one in models if isinstance(one, dict) and one.get(key) in names for field in _FIELDS)
    return next((Window(size, is_cut_silently) for size in sizes if isinstance(size, int) and size > 0), None)
