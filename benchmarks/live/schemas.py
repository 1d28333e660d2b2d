"""The tasks' schemas as Pydantic models, which is the form that every contender takes."""

import datetime
from typing import Literal

from pydantic import BaseModel, Field

# The six shapes of tasks.jsonl.


class Person(BaseModel):
    name: str
    age: int
    city: str
    email: str | None


class Ticket(BaseModel):
    customer: str
    product: str
    priority: Literal["low", "medium", "high"]
    wants_refund: bool


class Line(BaseModel):
    item: str
    quantity: int
    unit_price: float


class Invoice(BaseModel):
    vendor: str
    number: int
    lines: list[Line]


class Meeting(BaseModel):
    topic: str
    date: datetime.date
    attendees: list[str]


class Product(BaseModel):
    sku: str = Field(pattern=r"^[A-Z]{2}-\d{4}$")
    price: float
    in_stock: bool


class LogLine(BaseModel):
    level: Literal["debug", "info", "warning", "error"]
    service: str
    status: int
    route: str


# The six held-out shapes.


class Guest(BaseModel):
    name: str
    phone: str | None = Field(description="Phone number, if one is given")


class Booking(BaseModel):
    guest: Guest
    hotel: str
    nights: int = Field(ge=1)
    breakfast: bool = Field(description="Whether breakfast is included")


class Ingredient(BaseModel):
    name: str
    grams: int


class Recipe(BaseModel):
    dish: str
    servings: int
    ingredients: list[Ingredient]


class Flight(BaseModel):
    code: str = Field(pattern=r"^[A-Z]{2}[0-9]{3}$")
    origin: str = Field(description="City of departure")
    destination: str = Field(description="City of arrival")
    status: Literal["boarding", "delayed", "cancelled"]
    gate: str | None


class Book(BaseModel):
    title: str
    authors: list[str]
    year: int
    pages: int


class Side(BaseModel):
    team: str
    goals: int = Field(ge=0)


class Match(BaseModel):
    home: Side
    away: Side
    stadium: str


class Reading(BaseModel):
    station: str
    day: datetime.date
    temperature_c: float
    humidity_percent: int = Field(ge=0, le=100)
    sky: Literal["clear", "cloudy", "rain", "snow"]


BY_TITLE = {
    model.__name__: model
    for model in (
        *(Person, Ticket, Invoice, Meeting, Product, LogLine),
        *(Booking, Recipe, Flight, Book, Match, Reading),
    )
}
