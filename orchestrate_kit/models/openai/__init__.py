"""OpenAI's chat completions, as a provider. vLLM, Ollama and llama.cpp serve the same API."""
