//! What the ad platforms call things: Google Ads in seven languages, Microsoft Advertising and Amazon Ads.
//!
//! The first name of each list is ours, and an earlier one wins where a report has several.

pub const CLICKS: &[&str] = &[
    "Clicks",
    "Klicks",
    "Clics",
    "Clic",
    "Cliques",
    "Klikken",
    "Aantal klikken",
    "Interactions",
    "Interaktionen",
    "Interacciones",
    "Interazioni",
    "Interações",
    "Interacties",
];
/// Microsoft's older column of this name is now always 0.
pub const QUALIFIED_CONVERSIONS: &[&str] = &["ConversionsQualified"];
pub const CONVERSIONS: &[&str] = &[
    "Conversions",
    "Conv.",
    "Conversiones",
    "Conversioni",
    "Conversões",
    "Conversies",
    "ConversionsQualified",
    "7 Day Total Orders (#)",
    "14 Day Total Orders (#)",
    "Orders",
    "purchases7d",
    "purchases14d",
    "Purchases",
    "AllConversionsQualified",
    "All conv.",
    "All conversions",
    "Alle Conv.",
    "Toutes les conv.",
    "Todas las conv.",
    "Tutte le conv.",
    "Todas as conv.",
];
pub const VALUE: &[&str] = &[
    "Conv. value",
    "Conversion value",
    "Conversions value",
    "Total conv. value",
    "Conv.-Wert",
    "Conversion-Wert",
    "Valeur de conv.",
    "Valeur de conversion",
    "Valor de conv.",
    "Valor de conversión",
    "Valore conv.",
    "Valore di conversione",
    "Valor conv.",
    "Valor da conv.",
    "Valor da conversão",
    "Conv.waarde",
    "Conversiewaarde",
    "Revenue",
    "7 Day Total Sales",
    "14 Day Total Sales",
    "Sales",
    "sales7d",
    "sales14d",
    "Value",
];
pub const COST: &[&str] = &["Cost", "Kosten", "Coût", "Coste", "Costo", "Custo", "Spend"];
pub const BID: &[&str] = &[
    "Max. CPC",
    "Keyword max CPC",
    "CPC max.",
    "CPC máx.",
    "CPC máximo",
    "CPC massimo",
    "Máx. CPC",
    "CurrentMaxCpc",
    "Current maximum CPC",
    "Bid",
    "Keyword bid",
];
pub const CURRENCY: &[&str] = &[
    "Currency code",
    "Currency",
    "Währungscode",
    "Währung",
    "Code de la devise",
    "Devise",
    "Código de moneda",
    "Moneda",
    "Codice valuta",
    "Valuta",
    "Código da moeda",
    "Moeda",
    "Valutacode",
];

pub const KEYWORD: &[&str] = &[
    "Keyword",
    "Search keyword",
    "Keyword text",
    "Such-Keyword",
    "Keyword für die Suche",
    "Mot clé",
    "Mot clé pour le Réseau de Recherche",
    "Palabra clave",
    "Palabra clave de búsqueda",
    "Parola chiave",
    "Parola chiave per la rete di ricerca",
    "Palavra-chave",
    "Palavra-chave da rede de pesquisa",
    "Zoekwoord",
    "Targeting",
];
pub const SEARCH_TERM: &[&str] = &[
    "Search term",
    "Suchbegriff",
    "Terme de recherche",
    "Término de búsqueda",
    "Termine di ricerca",
    "Termo de pesquisa",
    "Zoekterm",
    "SearchQuery",
    "Customer Search Term",
];
/// These are the keyword's own in any report. In Google's report of search terms, the others are the term's.
pub const KEYWORD_MATCH_TYPE: &[&str] =
    &["Search keyword match type", "Keyword match type", "BidMatchType", "Criterion type"];
pub const MATCH_TYPE: &[&str] = &[
    "Match type",
    "Keyword-Option",
    "Übereinstimmungstyp",
    "Type de correspondance",
    "Tipo de concordancia",
    "Tipo di corrispondenza",
    "Tipo de correspondência",
    "Zoektype",
];

pub const LEVELS: [&[&str]; 3] = [
    &["Account", "Account name", "Konto", "Compte", "Cuenta", "Conta"],
    &["Campaign", "Campaign name", "Kampagne", "Campagne", "Campaña", "Campagna", "Campanha"],
    &[
        "Ad group",
        "Ad group name",
        "Anzeigengruppe",
        "Groupe d'annonces",
        "Grupo de anuncios",
        "Gruppo di annunci",
        "Advertentiegroep",
    ],
];
/// With the name that each has in the JSON.
pub const IDS: [(&str, &[&str]); 3] = [
    (
        "campaignId",
        &[
            "Campaign ID",
            "Kampagnen-ID",
            "ID de la campagne",
            "ID de la campaña",
            "ID campagna",
            "ID da campanha",
            "Campagne-ID",
        ],
    ),
    (
        "adGroupId",
        &[
            "Ad group ID",
            "Anzeigengruppen-ID",
            "ID du groupe d'annonces",
            "ID del grupo de anuncios",
            "ID gruppo di annunci",
            "ID do grupo de anúncios",
            "Advertentiegroep-ID",
        ],
    ),
    (
        "keywordId",
        &[
            "Keyword ID",
            "Criterion ID",
            "ID du mot clé",
            "ID de palabra clave",
            "ID parola chiave",
            "ID da palavra-chave",
            "Zoekwoord-ID",
        ],
    ),
];

pub const KEYWORD_STATUS: &[&str] = &[
    "Keyword status",
    "Search keyword status",
    "Keyword state",
    "État du mot clé",
    "Estado de la palabra clave",
    "Estado de palabras clave",
    "Stato parola chiave",
    "Stato della parola chiave",
    "Status da palavra-chave",
    "Estado da palavra-chave",
    "Zoekwoordstatus",
    "Status",
    "State",
    "État",
    "Estado",
    "Stato",
];
pub const GROUP_STATUSES: [&[&str]; 2] = [
    &[
        "Campaign status",
        "Campaign state",
        "Kampagnenstatus",
        "État de la campagne",
        "Estado de la campaña",
        "Stato della campagna",
        "Status da campanha",
        "Campagnestatus",
    ],
    &[
        "Ad group status",
        "Ad group state",
        "Anzeigengruppenstatus",
        "État du groupe d'annonces",
        "Estado del grupo de anuncios",
        "Stato del gruppo di annunci",
        "Status do grupo de anúncios",
        "Advertentiegroepstatus",
    ],
];

/// Columns that only one platform has.
pub const OF_MICROSOFT: &[&str] = &[
    "BidMatchType",
    "DeliveredMatchType",
    "ConversionsQualified",
    "CurrentMaxCpc",
    "Current maximum CPC",
    "AccountNumber",
];
pub const OF_AMAZON: &[&str] = &[
    "Customer Search Term",
    "Targeting",
    "7 Day Total Orders (#)",
    "14 Day Total Orders (#)",
    "purchases7d",
];

/// Parts of the words for each state and match type, in lower case.
pub const PAUSED: &[&str] = &["paus", "veille", "detenid", "suspendu", "onderbroken"];
pub const REMOVED: &[&str] = &[
    "removed",
    "deleted",
    "archived",
    "entfernt",
    "gelöscht",
    "supprim",
    "retirad",
    "quitad",
    "eliminad",
    "rimoss",
    "removid",
    "verwijderd",
];
pub const EXACT: &[&str] = &["exact", "genau", "esatt", "exat"];
pub const PHRASE: &[&str] =
    &["phrase", "wortgruppe", "expression", "frase", "woordgroep", "zinsdeel"];
pub const BROAD: &[&str] = &["broad", "weitgehend", "large", "ampl", "generica", "breed"];
pub const NEGATIVE: &[&str] =
    &["negativ", "négati", "ausschlie", "exclu", "esclus", "uitsluit", "uitgesloten"];

pub const DAY: &[&str] = &[
    "Day",
    "Date",
    "Week",
    "Month",
    "TimePeriod",
    "Gregorian date",
    "Tag",
    "Datum",
    "Jour",
    "Día",
    "Fecha",
    "Giorno",
    "Data",
    "Dag",
];
