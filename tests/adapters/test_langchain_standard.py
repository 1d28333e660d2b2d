"""LangChain's own conformance suite for chat models."""

from langchain_openai import ChatOpenAI
from langchain_tests.unit_tests import ChatModelUnitTests

from langchain_shield import shield

INNER = ChatOpenAI(model="m", api_key="key", base_url="http://127.0.0.1:1")


class TestShieldedChatModel(ChatModelUnitTests):
    @property
    def chat_model_class(self):
        return type(shield(INNER))

    @property
    def chat_model_params(self):
        return {"model": INNER}
